-- The usual batch: each request takes from buckets and windows, with no floor, ban or other mode, and
-- has its keys to itself. It is decided here with no table for any key, and the rest of the script
-- is never reached. The one argument holds runs of requests that differ only in their keys.
--
-- Making a string is the dearest step, so the reply is the time and then, for each key of a request
-- that is admitted each time that it was made, just the value that was stored.
--
-- A request that finds a key of another quota, or of a later clock, is left to the rest of the script.
local express_answers
if #ARGV == 1 then
  fetch_strings()
  local answers = { pack('<d', now) }

  -- Decides a request from its last take back, and returns how many of its `times` are admitted, or
  -- nothing if it is left.
  -- Each take writes only after the recursion returns, when `admitted` is the least of all the takes.
  local function decide(take, key, times, admitted)
    local is_bucket, cost, count, capacity, period, earlier = take[1], take[2], take[3], take[4], take[5], take[6]
    local value = strings[key] or has_other_types and read_string(key)
    local since, stamp, used, carry, written
    if is_bucket then
      since, stamp, used, carry, written = bucket_now(value, count, period)
    else
      stamp, used = window_now(value, period)
    end
    if value and stamp then
      local whole = used > 0 and stamp + (is_bucket and refill_time(used, carry, count, period) or period)
      local margin = written and written <= capacity and MARGIN or 0
      if stamp > now or not is_own(key, whole and (whole + -whole % 1000) / 1000, margin) then return end
    end
    if stamp and used + cost * admitted > capacity then admitted = math.max(math.floor((capacity - used) / cost), 0) end
    if earlier then admitted = decide(earlier, key - 1, times, admitted) end
    if not admitted then return end

    if not stamp then
      value = pack(ANSWER, FOREIGN, admitted, 0, 0, 0)
      answers[key + 1] = admitted > 0 and admitted < times and value .. value or value
      return admitted
    end

    used = used + admitted * cost
    if admitted > 0 then
      value = is_bucket and pack(BUCKET, BUCKET_TAG, since, stamp, used, carry) or pack(WINDOW, WINDOW_TAG, stamp, used)
      -- Redis is slow to format a number, and an open window has its expiry.
      if not is_bucket and used > admitted * cost then
        call('SET', KEYS[key], value, 'KEEPTTL')
      else
        local expires = stamp + (is_bucket and refill_time(used, carry, count, period) + MARGIN * 1000 or period)
        call('SET', KEYS[key], value, 'PXAT', (expires + -expires % 1000) / 1000)
      end
    end

    if admitted < times then
      local over, free = used - capacity, math.max(capacity - used, 0)
      local reset = stamp - now + (is_bucket and refill_time(math.max(over, 0) + 1, carry, count, period) or period)
      if cost <= free then
        value = pack(ANSWER, ALLOWED, 0, 0, free, used > 0 and reset or NO_WAIT)
      else
        local wait = stamp - now + (is_bucket and refill_time(over + cost, carry, count, period) or period)
        value = pack(ANSWER, LATER, 0, wait, -over, reset)
      end
      if admitted > 0 then value = pack(ANSWER, SPENT, admitted, stamp, free, reset) .. value end
    end
    answers[key + 1] = value
    return admitted
  end

  -- Writes a request as `batch.lua` reads it, with no flags and no floor.
  local function leave(take, key, times, has_next)
    if take[6] then leave(take[6], key - 1, times, 1) end
    ARGV[1] = ARGV[1] .. pack(OPERATION, has_next, times, 0, #ARGV, key, take[2], 0, 0, 0)
    ARGV[#ARGV + 1] = pack(TERMS, take[1] and 1 or 2, 0, take[3], take[4], take[5], 0)
    answers[key + 1] = ''
  end

  local runs, at, last = ARGV[1], 1, 0
  ARGV = { '' }
  while at < #runs do
    local length, times, width, take
    length, times, width, at = unpack_at('<HHH', runs, at)
    for _ = 1, width do
      local is_bucket, cost, count, capacity, period
      is_bucket, cost, count, capacity, period, at = unpack_at('<Bdddd', runs, at)
      take = { is_bucket == 1, cost, count, capacity, period, take }
    end
    for key = last + width, last + length * width, width do
      if not decide(take, key, times, times) then leave(take, key, times, 0) end
    end
    last = last + length * width
  end
  if #ARGV == 1 then return table.concat(answers) end
  express_answers = answers
end

