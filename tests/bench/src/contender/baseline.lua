-- The token bucket that most teams write for themselves: one call for each check.
local capacity, period_ms = tonumber(ARGV[1]), tonumber(ARGV[2])
local rate = capacity / period_ms

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local state = redis.call('HMGET', KEYS[1], 'tokens', 'updated')
local tokens = tonumber(state[1]) or capacity
local updated = tonumber(state[2]) or now
tokens = math.min(capacity, tokens + math.max(0, now - updated) * rate)

if tokens < 1 then
  return { 0, 0, math.ceil((1 - tokens) / rate) }
end
redis.call('HSET', KEYS[1], 'tokens', tokens - 1, 'updated', now)
redis.call('PEXPIRE', KEYS[1], period_ms)
return { 1, math.floor(tokens - 1), 0 }
