-- Stands in for Redis's clock and expiry while the key `test:now` is set.
local redis = redis
local virtual_now = redis.pcall('GET', 'test:now')
if type(virtual_now) == 'string' then
  local real, now = redis, tonumber(virtual_now)
  for _, key in ipairs(KEYS) do
    if (tonumber(real.call('HGET', 'test:expiry', key)) or math.huge) * 1000 <= now then
      real.call('DEL', key)
      real.call('HDEL', 'test:expiry', key)
    end
  end

  local function call(command, key, ...)
    local arguments = { ... }
    if command == 'TIME' then
      return { string.format('%.0f', (now - now % 1e6) / 1e6), string.format('%.0f', now % 1e6) }
    elseif command == 'PTTL' then
      local expiry = real.call('HGET', 'test:expiry', key)
      return expiry and expiry - math.floor(now / 1000) or real.call('PTTL', key)
    elseif command == 'PEXPIREAT' then
      assert(real.call('EXISTS', key) == 1, 'an expiry for a key that is not there')
      return real.call('HSET', 'test:expiry', key, arguments[1])
    elseif command == 'SET' and arguments[2] == 'PXAT' then
      real.call('HSET', 'test:expiry', key, arguments[3])
      return real.call('SET', key, arguments[1])
    elseif command == 'SET' and arguments[2] ~= 'KEEPTTL' or command == 'DEL' then
      real.call('HDEL', 'test:expiry', key)
    end
    return real.call(command, key, ...)
  end

  redis = { call = call, pcall = real.pcall, error_reply = real.error_reply }
end

