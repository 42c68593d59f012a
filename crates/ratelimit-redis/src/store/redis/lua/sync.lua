-- Counts the processes. KEYS[1] is a sorted set of their ids, by the millisecond at which each stops
-- being counted. The other keys are those of the overrides, as their prelude describes them.
-- ARGV holds a process's id, how long it is to be counted (0 removes it), and how long keys last.
-- The reply's last field says that the overrides must be read though their head has not moved, to
-- import or restore them.
local call, processes, entries, index, old_head = redis.call, unpack(KEYS)
local id, lifetime, kept = ARGV[1], tonumber(ARGV[2]), ARGV[3]

local time = call('TIME')
local now = string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000))

-- A growing write comes first, so that a server which is out of memory refuses the whole call.
local is_new = lifetime > 0 and call('ZADD', processes, string.format('%.0f', now + lifetime), id) == 1
local has_left = lifetime == 0 and call('ZREM', processes, id) == 1
call('PEXPIRE', processes, kept)

local head, roster, imported = unpack(call('HMGET', entries, 'head', 'roster', 'imported'))
if is_new or has_left then
  call('ZREMRANGEBYSCORE', processes, 0, now)
  roster = id .. ' ' .. now
  call('HSET', entries, 'roster', roster)
  if not head then call('PEXPIRE', entries, kept) end
end

local old_version = string.match(call('GET', old_head) or '', '^%d+')
local must_read = (old_version and old_version ~= imported) or (is_new and not head and call('EXISTS', index) == 1)
local count = call('ZCOUNT', processes, '(' .. now, '+inf')
return { count, now, is_new and 1 or 0, roster or '', head or '', must_read and 1 or 0 }
