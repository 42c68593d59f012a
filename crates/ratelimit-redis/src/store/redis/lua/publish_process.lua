-- Stores a process's document in KEYS[1], and keeps those of its policies in the other keys.
-- ARGV[1] is their lifetime in milliseconds, and ARGV[i + 1] the text for KEYS[i]. A key whose text is
-- empty or left out is only renewed. If Redis lacks such a key, this stops and returns 0.
local call, lifetime = redis.call, ARGV[1]

-- The process's own comes last, so that no reader finds it without its policies.
for index = #KEYS, 1, -1 do
  if (ARGV[index + 1] or '') ~= '' then
    call('SET', KEYS[index], ARGV[index + 1], 'PX', lifetime)
  elseif call('PEXPIRE', KEYS[index], lifetime) == 0 then
    return 0
  end
end
return 1
