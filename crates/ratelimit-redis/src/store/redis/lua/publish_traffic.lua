-- Stores one period of a process's traffic in KEYS[2]. KEYS[1] is a sorted set of all periods' ids,
-- by the millisecond at which each expires. ARGV holds the id, the lifetime and the text.
local call, index, id, lifetime = redis.call, KEYS[1], ARGV[1], ARGV[2]

-- Most calls replace a period that is listed already.
if call('SET', KEYS[2], ARGV[3], 'PX', lifetime, 'XX') then return 1 end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

call('ZADD', index, string.format('%.0f', now + lifetime), id)
call('ZREMRANGEBYSCORE', index, '-inf', string.format('(%.0f', now))
call('PEXPIREAT', index, string.format('%.0f', call('ZRANGE', index, '-1', '-1', 'WITHSCORES')[2]))
call('SET', KEYS[2], ARGV[3], 'PX', lifetime)
return 1
