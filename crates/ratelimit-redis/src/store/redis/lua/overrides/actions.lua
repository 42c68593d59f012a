-- ARGV[1] names the action, and the rest are its arguments.
local actions = {}

-- The most entries that have ended, beyond which the first to end go early.
local MAX_ENDED = 100000

-- Returns the changes after the head `since`, and a page of all entries unless `scan` is empty. If
-- the log does not hold that head, a scan begins.
function actions.read(since, scan)
  local seen, seen_mark = string.match(since, '(%d+) (%d+)')
  local logged = seen and call('HGET', entries, '#' .. seen)
  local is_in_log = logged and string.match(logged, '%d+') == seen_mark
  local changes, page = {}, { '0', {} }
  if is_in_log then
    for at = seen + 1, position do
      local id = string.match(call('HGET', entries, '#' .. at), '^%d+ (.*)$')
      if id ~= '' then
        changes[#changes + 1] = '=' .. id
        changes[#changes + 1] = call('HGET', entries, '=' .. id) or ''
      end
    end
  else
    scan = '0'
  end
  if scan ~= '' then page = call('HSCAN', entries, scan, 'MATCH', '=*', 'COUNT', 2000) end
  return {
    digits(now), head or '', digits(horizon), is_in_log and 1 or 0, is_restoring and 1 or 0,
    page[1] == '0' and '' or page[1], changes, page[2],
  }
end

local function purge()
  local is_crowded = call('ZCOUNT', index, '-inf', digits(now)) >= MAX_ENDED
  local due = call('ZRANGEBYSCORE', index, '-inf', digits(is_crowded and now or now - KEPT), 'LIMIT', 0, 100)
  for _, id in ipairs(due) do
    horizon = math.max(horizon, (find(id)))
    log(id)
    call('HDEL', entries, '=' .. id)
    call('ZREM', index, id)
    call('HSET', entries, 'horizon', digits(horizon))
  end
end

-- Adds a line to the history, after the time.
function actions.record(line, most)
  call('LTRIM', history, 1 - most, -1)
  call('RPUSH', history, digits(now) .. '\n' .. line)
  return 1
end

-- Sets an entry for `lifetime` milliseconds, or for good with 0. An empty value removes it. Returns
-- whether it was in force, the time and the entry, or nothing if there is no room.
function actions.write(id, value, lifetime, most, line, most_lines)
  local old_stamp, old_ends = find(id)
  local was_in_force = old_ends == 0 or old_ends > now
  if head and call('EXISTS', index) == 0 then
    -- The index was evicted.
    log('')
    local fields = call('HGETALL', entries)
    for at = 1, #fields, 2 do
      local other = string.match(fields[at], '^=(.*)$')
      if other then add_to_index(other, select(2, find(other))) end
    end
  end
  if value ~= '' and not was_in_force and call('ZCOUNT', index, '(' .. digits(now), '+inf') >= tonumber(most) then
    return nil
  end
  -- The horizon must not pass an entry that is still on its way back.
  if not is_restoring then purge() end

  -- Stamps rise even if the clock steps back.
  local stamp = math.max(micros, mark + 1, old_stamp + 1, horizon + 1)
  local ends = value == '' and now or lifetime == '0' and 0 or now + lifetime
  put(id, stamp, ends, value)
  if value ~= '' or was_in_force then actions.record(line, most_lines) end
  return { was_in_force and 1 or 0, digits(now), call('HGET', entries, '=' .. id) }
end

-- Takes back entries that Redis has lost, from ARGV[4] on. A process's last call has none, and
-- its horizon counts. Returns 0, and does nothing, while another process is at it.
function actions.restore(process, own_horizon)
  if is_restoring and restorer ~= '' and restorer ~= process then return 0 end
  log('')
  for at = 4, #ARGV, 4 do
    put(ARGV[at], tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2]), ARGV[at + 3])
  end
  if #ARGV > 3 then
    begin_restoring(process)
  else
    call('HDEL', entries, 'restoring')
    call('HSET', entries, 'horizon', digits(math.max(horizon, tonumber(own_horizon))))
  end
  return 1
end

return actions[ARGV[1]](unpack(ARGV, 2, 7))
