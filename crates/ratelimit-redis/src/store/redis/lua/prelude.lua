-- The files of this directory, other than probe.lua, are joined into one script that mirrors the
-- engine of ratelimit-core. Every number in it is a whole number below 2^53, and so exact.

local KEYS, ARGV, call, pack, unpack_at = KEYS, ARGV, redis.call, struct.pack, struct.unpack

local FOREVER = 2 ^ 51

local OPERATION, TERMS = '<BHBHHddI4B', '<BBdddd'
-- The reply holds the time, and then one answer for each operation, or two if only some of its
-- identical requests are admitted.
-- `codec.rs` is the other end of every format.
local ANSWER = '<BHddd'
local ALLOWED, SPENT, HELD, LATER, BANNED, NEVER_FITS, FOREIGN, SURPLUS = 0, 1, 2, 3, 4, 5, 6, 7
local NO_WAIT = -1
-- The answer to an operation that claims thresholds is followed by a bit for each that it has won.
local MARKS, FOREIGN_MARKS = '<i4', -1

local time = call('TIME')
local now = time[1] * 1e6 + time[2]

-- a * b / c and its remainder, for c below 2^45. The quotient stops at FOREVER.
local function mul_div(a, b, c)
  local product = a * b
  if product < FOREVER then
    local rest = product % c
    return (product - rest) / c, rest
  end
  -- Long multiplication, six bits of `a` at a time.
  local b_rest = b % c
  local b_whole, whole, rest = (b - b_rest) / c, 0, 0
  for shift = 48, 0, -6 do
    local digit = math.floor(a / 2 ^ shift) % 64
    local part = rest * 64 + digit * b_rest
    rest = part % c
    whole = whole * 64 + digit * b_whole + (part - rest) / c
  end
  return math.min(whole, FOREVER), rest
end

-- A time in Redis's unit for expiry, rounded up.
local function millis(micros)
  return (micros + -micros % 1000) / 1000
end

-- Every string is fetched in one call, and `unpack` takes fewer than 8,000 values.
local strings, has_other_types
local function fetch_strings()
  for first = 1, #KEYS, 4000 do
    local last = first + 3999
    local values = call('MGET', unpack(KEYS, first, last < #KEYS and last or #KEYS))
    local absent, count = nil, 0
    for index = 1, #values do
      if not values[index] then
        absent, count = absent or {}, count + 1
        absent[count] = KEYS[first + index - 1]
      end
    end
    -- MGET shows a key of another type as absent, and SET would destroy it.
    has_other_types = has_other_types or (count > 0 and call('EXISTS', unpack(absent)) > 0)
    if first == 1 then
      strings = values
    else
      for index = 1, #values do strings[first + index - 1] = values[index] end
    end
  end
end

-- The string at KEYS[key], false if there is none, or '' for a value of another type.
local function read_string(key)
  if not strings then fetch_strings() end
  return strings[key] or (has_other_types and call('EXISTS', KEYS[key]) == 1 and '') or false
end

