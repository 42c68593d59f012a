-- The sliding counter: when both counts were last zero, when it was updated, the start of the
-- current window, and the counts of that window and the one before.
local function sliding_counter()
  local TAG, FORMAT, SIZE = 0x84, '<BI7I7I7I6I6', 34

  local function weigh(account)
    local period = account.terms.period
    local whole, rest = mul_div(account.previous, account.start + period - account.updated, period)
    account.used = account.current + whole + (rest > 0 and 1 or 0)
  end

  local function restart(account, updated)
    account.since, account.updated, account.start = updated, updated, updated - updated % account.terms.period
    account.current, account.previous, account.used = 0, 0, 0
  end

  -- A count goes by the latest time that it can be from, which also suits a changed period.
  local function place(account, count, latest, most)
    if latest >= account.start then
      account.current = math.min(account.current + count, most or MAX_USED)
    elseif latest + account.terms.period >= account.start then
      account.previous = math.min(account.previous + count, most or MAX_USED)
    end
  end

  return {
    stamp_at = 9,

    decode = function(terms, value, most)
      local account = { terms = terms, key = 0, used = 0, changed = false, since = 0, updated = 0, start = 0, current = 0, previous = 0, peak = 0 }
      if not value then
        restart(account, now)
        return account
      end
      if #value ~= SIZE then return nil end
      local tag, since, updated, start, current, previous = unpack_at(FORMAT, value)
      if tag ~= TAG then return nil end
      -- Windows of two periods can end together.
      account.is_misaligned = start ~= updated - updated % terms.period or nil
      restart(account, math.max(updated, now))
      place(account, current, updated, most)
      place(account, previous, start - 1, most)
      account.peak = math.max(account.current, account.previous)
      weigh(account)
      if account.used > 0 then account.since = since end
      return account
    end,

    frees = function(account, amount)
      local target, period = account.used - amount, account.terms.period
      if account.current <= target then
        return account.start + period - mul_div(target - account.current, period, account.previous)
      end
      return account.start + 2 * period - mul_div(target, period, account.current)
    end,

    charge = function(account, amount)
      account.current = math.min(account.current + amount, MAX_USED)
      weigh(account)
      return account.updated
    end,

    refund = function(account, amount, stamp)
      if stamp < account.since then return end
      if stamp >= account.start then
        account.current = math.max(account.current - amount, 0)
      elseif stamp + account.terms.period >= account.start then
        account.previous = math.max(account.previous - amount, 0)
      end
      weigh(account)
    end,

    reset = function(account)
      restart(account, now)
    end,

    encode = function(account)
      local value = pack(FORMAT, TAG, account.since, account.updated, account.start, account.current, account.previous)
      return value, math.max(account.current, account.previous)
    end,
  }
end

