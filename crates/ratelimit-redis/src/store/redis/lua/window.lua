-- The fixed window stores when it opened, and what it has admitted.
local WINDOW_TAG, WINDOW, WINDOW_SIZE = 0x82, '<BI7I6', 14

-- Those two as they stand now, or nothing if the value is not ours.
local function window_now(value, period)
  if not value then return now, 0 end
  if #value ~= WINDOW_SIZE then return end
  local tag, opened, used = unpack_at(WINDOW, value)
  if tag ~= WINDOW_TAG then return end
  if used == 0 or now >= opened + period then return now, 0 end
  return opened, used
end

