-- The sliding log: a list of (time, running total), after one element that holds the total before
-- the first entry. The entries that count are those after index `base`, up to `last`.
--
-- Expired entries stay while a quota with a longer period counts them. The first element then has
-- the end of that as its time.
local function sliding_log()
  local FORMAT, SIZE, WRAP = '<I7I6', 13, 2 ^ 48
  local MAX_REWRITTEN, MAX_KEPT = 256, 10000
  -- A short log is read whole in one call. The index is text, as Redis is slow to format a number.
  local READ_AHEAD, LAST_READ = 8, '7'

  local function entry(account, index)
    local raw = account.entries[index + 1]
    if not raw then
      raw = call('LINDEX', KEYS[account.key], index)
      account.entries[index + 1] = raw
    end
    if not raw or #raw ~= SIZE then return 0, account.before end
    return unpack_at(FORMAT, raw)
  end

  local function set_entry(account, index, time, total)
    account.entries[index + 1] = pack(FORMAT, time, total % WRAP)
    call('LSET', KEYS[account.key], index, account.entries[index + 1])
  end

  -- The first index whose entry `is_past` the bound, or last + 1. It gallops from the old end, so
  -- that its cost goes by the distance to the answer, not by the length of the log.
  local function search(account, is_past, bound)
    local low, high, step = account.base, account.last + 1, 1
    while low + 1 < high do
      local probe = low + step
      if probe >= high then probe = math.floor((low + high) / 2) end
      local time, total = entry(account, probe)
      if is_past(time, (total - account.before) % WRAP, bound) then
        high, step = probe, FOREVER
      else
        low, step = probe, step * 2
      end
    end
    return high
  end

  local function is_after(time, _, bound) return time > bound end
  local function adds_up_to(_, sum, bound) return sum >= bound end

  return {
    load = function(terms, key)
      local entries = redis.pcall('LRANGE', KEYS[key], '0', LAST_READ)
      if entries.err then return nil end
      local last = #entries - 1
      local account = { terms = terms, key = key, used = 0, changed = false, entries = entries, base = 0, last = last, before = 0, kept_until = 0 }
      if last < 0 then return account end
      if #entries[1] ~= SIZE or #entries[#entries] ~= SIZE then return nil end
      if #entries == READ_AHEAD then account.last = call('LLEN', KEYS[key]) - 1 end
      local latest, total = entry(account, account.last)
      if terms.count > 0 and is_ahead(latest, terms) then
        account.entries, account.last, account.is_void = {}, -1, true
        return account
      end
      account.base = search(account, is_after, now - terms.period) - 1
      local _, before = entry(account, account.base)
      account.before, account.used = before, (total - before) % WRAP

      local whole, kept_until = whole_at(account), entry(account, 0)
      local own, expiry = is_own(key, whole, 0)
      if expiry and expiry > math.max(whole or 0, millis(now) + MARGIN) then
        account.kept_until = expiry * 1000
      elseif kept_until > now and kept_until > entry(account, 1) then
        account.kept_until = kept_until
      end
      account.is_stale = not own
      return account
    end,

    frees = function(account, amount)
      local index = amount == account.used and account.last or search(account, adds_up_to, amount)
      return entry(account, index) + account.terms.period
    end,

    charge = function(account, amount)
      local was_used, last = account.used, account.last
      account.used = math.min(was_used + amount, MAX_USED)
      local total = account.before + account.used
      local time = was_used > 0 and entry(account, last)
      if time and (time >= now or account.used == was_used) then
        set_entry(account, last, time, total)
        return time
      end
      local raw = pack(FORMAT, now, total % WRAP)
      if last < 0 then
        if account.is_void then call('DEL', KEYS[account.key]) end
        last, account.entries[1] = 0, pack(FORMAT, 0, 0)
        call('RPUSH', KEYS[account.key], account.entries[1], raw)
      else
        call('RPUSH', KEYS[account.key], raw)
      end
      account.last, account.entries[last + 2] = last + 1, raw
      return now
    end,

    refund = function(account, amount, stamp)
      local name, index = KEYS[account.key], search(account, is_after, stamp - 1)
      if index > account.last then return end
      local time, total = entry(account, index)
      if time ~= stamp then return end
      local _, total_before = entry(account, index - 1)
      local cost = (total - total_before) % WRAP
      amount = math.min(amount, cost)
      account.used = account.used - amount

      -- Too many totals to rewrite, so the amount comes off the oldest entries instead.
      if account.last - index >= MAX_REWRITTEN then
        account.base = search(account, adds_up_to, amount + 1) - 1
        account.before = (account.before + amount) % WRAP
        account.least_trim = account.base
        return set_entry(account, account.base, 0, account.before)
      end
      local newer = call('LRANGE', name, index, -1)
      if amount == cost then table.remove(newer, 1) end
      for position, raw in ipairs(newer) do
        if #raw == SIZE then time, total = unpack_at(FORMAT, raw) end
        newer[position] = pack(FORMAT, time, (total - amount) % WRAP)
      end
      call('LTRIM', name, 0, index - 1)
      if #newer > 0 then call('RPUSH', name, unpack(newer)) end
      account.entries, account.last = {}, index - 1 + #newer
      if account.last <= (account.least_trim or 0) then account.kept_until = 0 end
    end,

    reset = function(account)
      call('DEL', KEYS[account.key])
      account.entries, account.used, account.base, account.last, account.before = {}, 0, 0, -1, 0
      account.kept_until, account.least_trim = 0, nil
    end,

    save = function(account)
      local name, first, expiry = KEYS[account.key], account.base, whole_at(account)
      if account.kept_until > now then
        local _, before = entry(account, account.least_trim or 0)
        if (account.before - before) % WRAP + account.used <= MAX_USED then
          first = math.max(first - MAX_KEPT, account.least_trim or 0)
        end
        local _, total = entry(account, first)
        set_entry(account, first, account.kept_until, total)
        expiry = math.max(expiry or 0, account.kept_until / 1000)
      end
      if not expiry then return call('DEL', name) end
      if first > 0 then call('LTRIM', name, first, '-1') end
      call('PEXPIREAT', name, expiry)
    end,
  }
end

