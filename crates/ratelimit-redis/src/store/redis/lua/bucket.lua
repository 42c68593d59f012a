-- The token bucket stores when it was last full, when it was updated, how many tokens are missing,
-- and the progress toward the next one in parts of the period.
local BUCKET_TAG, BUCKET, BUCKET_SIZE = 0x81, '<BI7I7I6I6', 27

-- Those four as they stand now, or nothing if the value is not ours. If tokens are missing, a fifth
-- is how many were missing at the last write. No more than `most` of those count.
local function bucket_now(value, count, period, most)
  if not value then return now, now, 0, 0 end
  if #value ~= BUCKET_SIZE then return end
  local tag, since, last, used, old_carry = unpack_at(BUCKET, value)
  if tag ~= BUCKET_TAG then return end
  if most and used > most then used, old_carry = most, 0 end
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

