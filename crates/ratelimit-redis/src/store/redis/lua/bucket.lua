-- The token bucket stores when it was last full, when it was updated, how many tokens are missing,
-- and the progress toward the next one in parts of the period.
local BUCKET_TAG, BUCKET, BUCKET_SIZE = 0x81, '<BI7I7I6I6', 27

-- Those four as they stand now, or nothing if the value is not ours. If tokens are missing, a fifth
-- is how many were missing at the last write.
local function bucket_now(value, count, period)
  if not value then return now, now, 0, 0 end
  if #value ~= BUCKET_SIZE then return end
  local tag, since, last, used, old_carry = unpack_at(BUCKET, value)
  if tag ~= BUCKET_TAG then return end
  local updated = last > now and last or now
  local parts = (updated - last) * count
  local carry = parts % period
  local gained = (parts - carry) / period
  if parts >= FOREVER then gained, carry = mul_div(updated - last, count, period) end
  if old_carry < period then carry = carry + old_carry end
  if carry >= period then gained, carry = gained + 1, carry - period end
  if gained >= used then return updated, updated, 0, 0 end
  return since, updated, used - gained, carry, used
end

-- How long a bucket takes to gain `amount`.
local function refill_time(amount, carry, count, period)
  local parts = amount * period
  if parts < FOREVER then return (parts - carry + (carry - parts) % count) / count end
  local whole, rest = mul_div(amount, period, count)
  if whole == FOREVER then return whole end
  local spare = carry - rest
  if spare < 0 then return whole + 1 end
  return whole - (spare - spare % count) / count
end

-- The time by which an overdrawn bucket's key is gone, or nothing if it has no expiry.
--
-- A bucket is overdrawn if its last write left more missing than it holds. That is debt, or what a
-- larger quota admitted, which this one could take days to refill. The expiry is when the quota that
-- wrote it would be whole, so it is right for both, and only new debt moves it later.
local function overdrawn_until(key)
  local left = call('PTTL', KEYS[key])
  if left < 0 then return nil end
  -- Before Redis 7.2 the clock moves during a script. A key lives through its last millisecond.
  local time = call('TIME')
  return time[1] * 1e6 + (math.floor(time[2] / 1000) + left + 1) * 1000
end

