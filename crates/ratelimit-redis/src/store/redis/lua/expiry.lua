-- A key does not name the quota that wrote it, but its expiry tells when that quota would be whole.
--
-- A bucket or a sliding counter that stores no more than its quota holds expires a millisecond later
-- than that. So more than the capacity is a larger quota's if the expiry has this margin, and
-- otherwise debt.
local MARGIN = 1

local clock = (now - now % 1000) / 1000

-- Whether a key's expiry is that of a quota which is `whole` at that millisecond, or is whole
-- already, and then the expiry, if it has one.
local function is_own(key, whole, margin)
  local expiry
  -- Before Redis 7.2 the clock moves during a script, so a surprise is read again until it stands still.
  for _ = 1, 4 do
    local left = call('PTTL', KEYS[key])
    if left < 0 then return false end
    expiry = clock + left
    if whole and expiry == whole + margin then return true, expiry end
    -- It has ended since the script began, and no longer tells when.
    if left == 0 and (not whole or whole + margin <= clock) then return true, expiry end
    local before, time = clock, call('TIME')
    clock = time[1] * 1000 + math.floor(time[2] / 1000)
    if clock == before then break end
  end
  return expiry == whole or not whole and expiry <= millis(now) + MARGIN, expiry
end

