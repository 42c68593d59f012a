-- Returns the values of each of these hashes, joined.
local texts = {}
for index, key in ipairs(KEYS) do texts[index] = table.concat(redis.call('HVALS', key)) end
return texts
