-- Each algorithm is a function that makes its meter, so a call pays only for those that it uses:
--   load(terms, key)               the account as it stands now, or nil if the value is not ours
--   frees(account, amount)         the time at which `used` will have fallen by `amount`
--   charge(account, amount)        adds to `used`, and returns the stamp for a refund
--   refund(account, amount, stamp)
--   has_ended(terms, stamp)        for a window, whether the one that gave `stamp` is over
--   reset(account)
--   write(account, expiry)         stores an account that is in use

local MAX_USED = 2e12

local function token_bucket()
  local function refilled_at(account, amount)
    return account.updated + refill_time(amount, account.carry, account.terms.count, account.terms.period)
  end

  local function set_used(account, used)
    if used <= account.terms.capacity then
      account.gone = nil
    elseif account.gone and used > account.used then
      local added = refilled_at(account, used) - refilled_at(account, account.used)
      account.gone = account.gone + millis(added) * 1000
    end
    account.used = used
  end

  return {
    load = function(terms, key)
      local since, updated, used, carry, written = bucket_now(read_string(key), terms.count, terms.period)
      local gone = written and written > terms.capacity and terms.count > 0 and overdrawn_until(key)
      return since and { terms = terms, key = key, used = used, change = false, since = since, updated = updated, carry = carry, gone = gone }
    end,

    frees = function(account, amount)
      local time = refilled_at(account, amount)
      return account.gone and math.min(time, account.gone) or time
    end,

    charge = function(account, amount)
      set_used(account, math.min(account.used + amount, MAX_USED))
      return account.updated
    end,

    refund = function(account, amount, stamp)
      set_used(account, stamp >= account.since and math.max(account.used - amount, 0) or account.used)
    end,

    reset = function(account)
      account.since, account.updated, account.used, account.carry, account.gone = now, now, 0, 0, nil
    end,

    write = function(account, expiry)
      local value = pack(BUCKET, BUCKET_TAG, account.since, account.updated, account.used, account.carry)
      call('SET', KEYS[account.key], value, 'PXAT', expiry)
    end,
  }
end

local function fixed_window()
  return {
    load = function(terms, key)
      local opened, used = window_now(read_string(key), terms.period)
      return opened and { terms = terms, key = key, used = used, change = false, opened = opened }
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

    write = function(account, expiry)
      call('SET', KEYS[account.key], pack(WINDOW, WINDOW_TAG, account.opened, account.used), 'PXAT', expiry)
    end,
  }
end

