-- The files of this directory are joined into one script. KEYS[1] is a hash of all that a process
-- reads, so that Redis loses all of it or none. Its fields are:
--   =ID        an entry's stamp, end and value, set off by line feeds
--   #POSITION  the log of the last changes: when each was stored, and its id
--   head       the position and time of the last of them
--   horizon    the latest stamp of an entry that has ended and been deleted
--   restoring  until when a process is writing lost entries back, and which
--   roster     the last process that joined or left, so that one command reads it with `head`
-- KEYS[2] has each entry's id, by the millisecond at which it ends, and KEYS[3] the history.
local call, entries, index, history = redis.call, unpack(KEYS)

-- A process that has missed more changes than this reads all the entries again.
local LOG_LENGTH = 10000
-- An entry that has ended is kept for this many milliseconds, so that no older one can return.
local KEPT = 7 * 86400000
-- A process that writes entries back is waited for this many milliseconds after each call.
local RESTORE_LEASE = 2000

local function digits(number) return string.format('%.0f', number) end

local time = call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

local head, horizon, restoring = unpack(call('HMGET', entries, 'head', 'horizon', 'restoring'))
local position, mark = string.match(head or '0 0', '(%d+) (%d+)')
position, mark, horizon = tonumber(position), tonumber(mark), tonumber(horizon) or 0
local lease, restorer = string.match(restoring or '0 ', '(%d+) (.*)')
local is_restoring = tonumber(lease) > now

-- Adds an id to the log. The empty id only moves the head.
local function log(id)
  -- HDEL comes first: once a script has written, it goes on in a Redis that is out of memory.
  call('HDEL', entries, '#' .. (position + 1 - LOG_LENGTH))
  position, mark = position + 1, math.max(mark + 1, micros)
  if not head then call('PERSIST', entries) end
  head = position .. ' ' .. digits(mark)
  call('HSET', entries, '#' .. position, digits(mark) .. ' ' .. id, 'head', head)
end

-- An entry's stamp and end, which are 0 and 1 if there is no such entry.
local function find(id)
  local stamp, ends = string.match(call('HGET', entries, '=' .. id) or '0\n1', '^(%d+)\n(%d+)')
  return tonumber(stamp), tonumber(ends)
end

local function add_to_index(id, ends)
  call('ZADD', index, ends == 0 and '+inf' or digits(ends), id)
end

-- Stores an entry, unless a later one is there.
local function put(id, stamp, ends, value)
  if find(id) >= stamp then return end
  log(id)
  call('HSET', entries, '=' .. id, digits(stamp) .. '\n' .. digits(ends) .. '\n' .. value)
  add_to_index(id, ends)
end

-- Has new processes wait for the entries, and keeps other processes from writing them back too.
local function begin_restoring(process)
  call('HSET', entries, 'restoring', digits(now + RESTORE_LEASE) .. ' ' .. process)
  is_restoring, restorer = true, process
end

-- The index has outlived the entries, so they were evicted, and some process may still hold them.
if not head and call('EXISTS', index) == 1 then
  call('DEL', index)
  log('')
  begin_restoring('')
end

