-- Each algorithm is a function that makes its meter, so a call pays only for those that it uses:
--   decode(terms, value, most)     the account as it stands now, or nil if the value is not ours. Its
--                                  `peak`, if it has one, is the largest amount stored, cut to `most`
--   encode(account)                its value, and that value's peak
--   stamp_at                       where a value has its latest time
--   frees(account, amount)         the time at which `used` will have fallen by `amount`
--   charge(account, amount)        adds to `used`, and returns the stamp for a refund
--   refund(account, amount, stamp)
--   has_ended(terms, stamp)        for a window, whether the one that gave `stamp` is over
--   reset(account)
-- A log and a stock have load(terms, key) and save(account) in place of the first three.

local MAX_USED, ANY_STAMP = 2e12, 2 ^ 53
-- A step back of the clock up to this is waited out.
local SMALL_STEP = 1e6

-- Whether the clock has stepped so far back since `stamp` that a counter is better forgotten.
local function is_ahead(stamp, terms)
  return stamp - now > SMALL_STEP and (stamp - now) * 100 > terms.period
end

-- The millisecond at which an account is whole, unless it is already.
local function whole_at(account)
  return account.used > 0 and millis(account.terms.meter.frees(account, account.used))
end

local function margin(terms, peak)
  return peak and peak + terms.floor <= terms.capacity and MARGIN or 0
end

local function token_bucket()
  return {
    stamp_at = 9,
    is_linear = true,

    decode = function(terms, value, most)
      local since, updated, used, carry, peak = bucket_now(value, terms.count, terms.period, most)
      return since and { terms = terms, key = 0, used = used, changed = false, since = since, updated = updated, carry = carry, peak = peak or 0 }
    end,

    encode = function(account)
      return pack(BUCKET, BUCKET_TAG, account.since, account.updated, account.used, account.carry), account.used
    end,

    frees = function(account, amount)
      return account.updated + refill_time(amount, account.carry, account.terms.count, account.terms.period)
    end,

    charge = function(account, amount)
      account.used = math.min(account.used + amount, MAX_USED)
      return account.updated
    end,

    refund = function(account, amount, stamp)
      if stamp >= account.since then account.used = math.max(account.used - amount, 0) end
    end,

    reset = function(account)
      account.since, account.updated, account.used, account.carry = now, now, 0, 0
    end,
  }
end

local function fixed_window()
  return {
    stamp_at = 2,

    decode = function(terms, value)
      local opened, used = window_now(value, terms.period)
      return opened and { terms = terms, key = 0, used = used, changed = false, opened = opened }
    end,

    encode = function(account)
      return pack(WINDOW, WINDOW_TAG, account.opened, account.used)
    end,

    frees = function(account)
      return account.opened + account.terms.period
    end,

    charge = function(account, amount)
      account.used = math.min(account.used + amount, MAX_USED)
      return account.opened
    end,

    has_ended = function(terms, stamp)
      return stamp + terms.period <= now
    end,
    refund = function(account, amount, stamp)
      if stamp == account.opened then account.used = math.max(account.used - amount, 0) end
    end,

    reset = function(account)
      account.opened, account.used = now, 0
    end,
  }
end

