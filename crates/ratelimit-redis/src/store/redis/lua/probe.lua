-- Runs every command that the limiter uses, on a scratch key. PING would pass on a replica, out of
-- memory or under an ACL that forbids them. The growing write comes first, because once a script
-- has written, Redis lets it pass the memory limit.
local key = KEYS[1]

local function fail(text)
  redis.pcall('DEL', key)
  return redis.error_reply('PROBE ' .. text)
end

local now = 0
local commands = {
  { 'SET', key, '', 'PX', 1000 },
  { 'TIME' },
  { 'GET', key },
  { 'MGET', key },
  { 'PTTL', key },
  { 'PERSIST', key },
  { 'PEXPIRE', key, 1000 },
  { 'EXISTS', key },
  { 'DEL', key },
  { 'RPUSH', key, '' },
  { 'PEXPIREAT', key },
  { 'LSET', key, 0, '' },
  { 'LINDEX', key, 0 },
  { 'LLEN', key },
  { 'LRANGE', key, 0, 0 },
  { 'LTRIM', key, 1, 0 },
  { 'ZADD', key, 0, '' },
  { 'ZRANGE', key, 0, 0 },
  { 'ZRANGEBYSCORE', key, 0, 0 },
  { 'ZSCORE', key, '' },
  { 'ZCOUNT', key, 0, 0 },
  { 'ZDIFF', 1, key },
  { 'ZREMRANGEBYSCORE', key, 1, 1 },
  { 'ZREM', key, '' },
  { 'HSET', key, '', '' },
  { 'HGET', key, '' },
  { 'HMGET', key, '' },
  { 'HGETALL', key },
  { 'HSCAN', key, 0 },
  { 'HDEL', key, '' },
}
for _, command in ipairs(commands) do
  if command[1] == 'PEXPIREAT' then command[3] = string.format('%.0f', (now + 60) * 1000) end
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    return fail('the command ' .. command[1] .. ' failed: ' .. reply.err)
  end
  if command[1] == 'TIME' then now = reply[1] end
end

-- Stored times and amounts are 7 and 6 bytes wide, and a server that cuts them short miscounts.
local format, time, amount = '<I7I6d', 2 ^ 52 + 1, 2 ^ 47 + 1
local packed = struct.pack(format, time, amount, time)
local read_time, read_amount, read_double = struct.unpack(format, packed)
if #packed ~= 21 or read_time ~= time or read_amount ~= amount or read_double ~= time then
  return fail('its Lua struct library does not pack 6- and 7-byte integers exactly, so it would miscount; use Redis or Valkey')
end
return 1
