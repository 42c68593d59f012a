-- A counter that has met several quotas has a record for each. A new quota starts from the latest
-- record, cut to its capacity. A check reads its own, and what it spends goes to all.
--
-- The counter's key has the latest record's value as ever. A second key has that key's expiry and
-- then every record, the latest first. It counts only while the first key is as it describes. The
-- caller cannot know which counters have one, so it is not among KEYS. It has the same hash tag.
local function quota_changes()
  local TAG, HEADER, HEADER_SIZE = 0x88, '<Bd', 9
  -- After a record's value: the expiry that its quota gave it, and until when it is kept. Nobody else
  -- knows that quota, so what the others spend is added when it returns. That is the amount less
  -- refunds, when it last changed, and the earliest stamp of those refunds.
  local RECORD, RECORD_SIZE = '<ddddd', 40
  local MAX_OTHERS = 3
  -- The key outlasts its records by this, so that no quota of theirs takes it for a plain counter.
  local OVERHANG = 7

  local function new_record(value, expiry)
    return { value = value, expiry = expiry, kept_until = expiry * 1000, owed = 0, owed_at = 0, refund_stamp = ANY_STAMP }
  end

  -- The records, the second key's name unless that cannot be used, and whether it exists.
  local function read(key, value, expiry)
    local name, records, size = KEYS[key] .. '2', {}, #value + RECORD_SIZE
    -- While a hash slot moves, this fails unless both keys are here. To make the second one then could
    -- put it on two nodes, which stops the move.
    local found = redis.pcall('MGET', KEYS[key], name)
    local stored = found[2]
    local is_ours = stored and stored:byte() == TAG and #stored % size == HEADER_SIZE
    if is_ours and stored:sub(1, HEADER_SIZE + #value) == pack(HEADER, TAG, expiry) .. value then
      for at = HEADER_SIZE + 1, #stored, size do
        local record = { value = stored:sub(at, at + #value - 1) }
        record.expiry, record.kept_until, record.owed, record.owed_at, record.refund_stamp = unpack_at(RECORD, stored, at + #value)
        records[#records + 1] = record
      end
    end
    records[1] = records[1] or new_record(value, expiry)
    return records, (is_ours or not found.err and call('EXISTS', name) == 0) and name, is_ours
  end

  -- Runs `step` as at an earlier time.
  local function as_at(time, step, ...)
    local real = now
    now = math.min(time, now)
    local result = step(...)
    now = real
    return result
  end

  -- Of several records that suit a quota, it takes the one that holds most.
  local function holds_more(a, b)
    if a.used ~= b.used or a.used == 0 then return a.used > b.used end
    if whole_at(a) ~= whole_at(b) then return whole_at(a) > whole_at(b) end
    return a.peak and a.peak > b.peak
  end

  local function add_owed(terms, record, most)
    local meter, account = terms.meter, terms.meter.decode(terms, record.value)
    if record.owed < 0 then
      meter.refund(account, -record.owed, record.refund_stamp)
    else
      -- Its own debt is not cut.
      local _, peak = meter.encode(account)
      meter.charge(account, record.owed)
      account = meter.decode(terms, meter.encode(account), math.max(most, peak or 0))
    end
    return (meter.encode(account))
  end

  -- What was cut off a bucket is known only to its record, so that stays until its own rate has also
  -- repaid `amount`. Otherwise both quotas' rates would pass.
  local function prolong(record, amount)
    -- Its last token may be nearly there.
    local span, tokens = record.expiry * 1000 - record.stamp, math.max(record.lacking - 1, 1)
    local each = (span + -span % tokens) / tokens
    local repaid = record.kept_until + math.min(amount, record.lacking) * each
    record.kept_until = math.max(math.min(repaid, now + record.lacking * each), record.kept_until)
  end

  return {
    -- The account for `terms`, with the records of other quotas.
    adopt = function(terms, key, value, expiry, has_peak)
      local meter, others, account, own_record, latest = terms.meter, {}, nil, nil, nil
      local most = has_peak and not terms.is_soft and terms.capacity - terms.floor or MAX_USED
      local records, name, exists = read(key, value, expiry)
      for index, record in ipairs(records) do
        record.stamp = unpack_at('<I7', record.value, meter.stamp_at)
        local left = record.kept_until > now and not is_ahead(record.stamp, terms)
          and as_at(record.stamp, meter.decode, terms, record.value)
        local whole = left and not left.is_misaligned and whole_at(left)
        if whole and (record.expiry == whole or record.expiry == whole + margin(terms, left.peak)) then
          local own = meter.decode(terms, record.owed == 0 and record.value or as_at(record.owed_at, add_owed, terms, record, most))
          if not account or holds_more(own, account) then account, own_record, record = own, record, own_record end
          -- A month's last day ends with the month, and the day's quota still needs its record.
          if terms.ends then others[#others + 1] = record end
        elseif left then
          record.lacking = meter.is_linear and left.used > most and left.used
          others[#others + 1], latest = record, latest or index == 1 and value
        end
      end
      if #others > MAX_OTHERS then
        local first = 1
        for index, other in ipairs(others) do
          if other.kept_until < others[first].kept_until then first = index end
        end
        table.remove(others, first)
      end
      account = account or meter.decode(terms, latest, most)
      account.others, account.second_key, account.has_second_key = others, name, exists
      return account
    end,

    any_exceeds = function(account, most)
      local terms = account.terms
      for _, other in ipairs(account.others) do
        if other.expiry * 1000 > now and terms.meter.decode(terms, other.value).used > most then return true end
      end
    end,

    -- Passes on a change of the usage. One below zero is a refund with `stamp`.
    follow = function(others, amount, stamp)
      for _, other in ipairs(amount ~= 0 and others or {}) do
        other.owed, other.owed_at = math.max(math.min(other.owed + amount, MAX_USED), -MAX_USED), now
        if amount < 0 then
          other.refund_stamp = math.min(other.refund_stamp, stamp)
        elseif other.lacking then
          prolong(other, amount)
        end
      end
    end,

    -- Takes the latest record, and returns the expiry for its key.
    save = function(account, value, expiry)
      if #account.others == 0 or not account.second_key then
        if account.has_second_key then call('DEL', account.second_key) end
        return expiry
      end
      local parts = {}
      for index, record in ipairs({ new_record(value, expiry), unpack(account.others) }) do
        parts[index] = record.value .. pack(RECORD, record.expiry, record.kept_until, record.owed, record.owed_at, record.refund_stamp)
        expiry = math.max(expiry, millis(record.kept_until))
      end
      expiry = expiry + OVERHANG
      call('SET', account.second_key, pack(HEADER, TAG, expiry) .. table.concat(parts), 'PXAT', expiry)
      return expiry
    end,
  }
end

