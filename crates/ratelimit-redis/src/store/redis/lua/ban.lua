-- A ban's end, followed by the times of the refusals that may lead to one.
local function bans()
  local TAG, TIME, SIZE = 0x86, '<I7', 7

  local function impose(ban, length)
    ban.left, ban.times, ban.changed = length, '', true
  end

  return {
    load = function(terms, key)
      local value = read_string(key)
      local ban = { name = KEYS[key], left = 0, times = '', changed = false }
      if value then
        if #value <= SIZE or #value % SIZE ~= 1 or value:byte() ~= TAG then return nil end
        ban.left, ban.times = math.max(unpack_at(TIME, value, 2) - now, 0), value:sub(SIZE + 2)
        -- After a step back of the clock, a ban would last that much longer.
        if ban.left > terms.ban_length then ban.left, ban.is_shortened = terms.ban_length, true end
      end
      return ban
    end,

    impose = impose,

    strike = function(ban, terms)
      local times = {}
      for at = 1, #ban.times, SIZE do
        local age = now - unpack_at(TIME, ban.times, at)
        -- A time that is far ahead is from before a step back of the clock.
        if age < terms.within and -age <= math.max(SMALL_STEP, terms.within) then
          times[#times + 1] = ban.times:sub(at, at + SIZE - 1)
        end
      end
      ban.times, ban.changed = table.concat(times) .. pack(TIME, now), true
      if #ban.times >= terms.refusals * SIZE then impose(ban, terms.ban_length) end
    end,

    write = function(ban, terms)
      if ban.left == 0 and ban.times == '' then return call('DEL', ban.name) end
      local ends = ban.left > 0 and now + ban.left or 0
      local expires = ends > 0 and ends or now + terms.within
      call('SET', ban.name, pack('<BI7', TAG, ends) .. ban.times, 'PXAT', millis(expires))
    end,
  }
end

