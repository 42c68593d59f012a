-- Takes over the entries of version 0.1, a page in each call, and later whatever a process of that
-- version changes. Its versions are times, so they serve as stamps. The field `imported` holds the
-- last one that was read, and the key `taken` the stamps of the entries that came in force this way.
local old_head, old_log, old_ids, _, _, taken = unpack(KEYS, 4)
local IMPORT_PAGE = 500

-- Ends an entry that was imported with this stamp, unless it has been set anew since.
local function remove(id, stamp)
  if stamp then put(id, stamp + 1, now, '') end
  call('ZREM', taken, id)
end

local last, count = string.match(call('GET', old_head) or '', '^(%d+) %d+ (%d+)')
local imported = last and call('HGET', entries, 'imported')
if last and imported ~= last then
  log('')
  local changes = call('ZRANGEBYSCORE', old_log, '(' .. (imported or 0), '+inf', 'LIMIT', 0, IMPORT_PAGE)
  for _, change in ipairs(changes) do
    local version, ends, id, value = string.match(change, '^(%d+)\n(%d+)\n([^\n]*)\n(.*)$')
    if value == '' then
      remove(id, call('ZSCORE', taken, id))
    else
      put(id, tonumber(version), tonumber(ends), (string.gsub(value, '^[^\n]*', '{"quota":"%0"}', 1)))
      call('ZADD', taken, version, id)
    end
    imported = version
  end
  if #changes == IMPORT_PAGE then
    call('HSET', entries, 'imported', imported)
    return 'again'
  end

  -- That log forgets old removals, and is deleted with its last entry.
  local has_ids = count == '0' or call('EXISTS', old_ids) == 1
  if has_ids and call('ZCOUNT', taken, '-inf', '+inf') > tonumber(count) then
    local gone = call('ZDIFF', 2, taken, old_ids, 'WITHSCORES')
    for at = 1, #gone, 2 do remove(gone[at], gone[at + 1]) end
  end
  call('HSET', entries, 'imported', last)
  -- The old keys stay for the processes that still read them, but no longer than a removal is kept.
  for key = 4, #KEYS do
    if call('EXISTS', KEYS[key]) == 1 then call('PEXPIREAT', KEYS[key], digits(now + KEPT)) end
  end
end

