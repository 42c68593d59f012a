-- Stores some rules' traffic in the hash KEYS[2], which is one period of a process. KEYS[1] is a sorted
-- set of all periods' ids, by the millisecond at which each expires. ARGV holds the id, the lifetime,
-- and then each rule's name and JSON.
local call, index, period, id, lifetime = redis.call, KEYS[1], KEYS[2], ARGV[1], ARGV[2]

-- Most calls only replace rules, in a period that is listed already.
if call('HSET', period, unpack(ARGV, 3)) == 0 then return 1 end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

call('PEXPIRE', period, lifetime)
call('ZADD', index, string.format('%.0f', now + lifetime), id)
call('ZREMRANGEBYSCORE', index, '-inf', string.format('(%.0f', now))
call('PEXPIREAT', index, string.format('%.0f', call('ZRANGE', index, '-1', '-1', 'WITHSCORES')[2]))
return 1
