-- The thresholds that an account has reached: each one's percent, the end of its period, and who
-- marked it. That is minus a number with its quota's id above the 32 bits of the operation's. If it is
-- not negative, the mark holds for every quota. They are kept apart from the counter, so that a refund
-- or a reset does not free them.
local function threshold_marks()
  local TAG, MARK, SIZE, ID = 0x90, '<Hdd', 18, 2 ^ 32
  local MAX_MARKS = 128

  local function load(key)
    local value, marks = read_string(key), { name = KEYS[key], changed = false }
    if not value then return marks end
    if value:byte() ~= TAG or #value % SIZE ~= 1 then return nil end
    for at = 2, #value, SIZE do
      local percent, ends, by = unpack_at(MARK, value, at)
      if ends > now then marks[#marks + 1] = { percent = percent, ends = ends, by = by } end
    end
    return marks
  end

  -- Returns who has marked `new`'s threshold, which is `new.by` if nobody had.
  local function add(marks, new)
    for index = #marks, 1, -1 do
      local mark = marks[index]
      if mark.percent == new.percent and (mark.by >= 0 or math.ceil(mark.by / ID) == math.ceil(new.by / ID)) then
        -- One that ends later than this period is from before a step back of the clock.
        if mark.by >= 0 or mark.ends <= new.ends + SMALL_STEP then return mark.by end
        table.remove(marks, index)
      end
    end
    if #marks >= MAX_MARKS then table.remove(marks, 1) end
    marks[#marks + 1], marks.changed = new, true
    return new.by
  end

  return {
    -- Marks the thresholds that the account has reached, and returns a bit for each that is
    -- `claimant`'s. So if a reply is lost, asking again with the same id gives the same bits.
    claim = function(account, claimant)
      local terms, bits = account.terms, 0
      for index, threshold in ipairs(terms.thresholds) do
        if account.used < threshold.amount then break end
        account.marks = account.marks or load(account.marks_key)
        if not account.marks then return FOREIGN_MARKS end
        local mark = { percent = threshold.percent, ends = terms.meter.frees(account), by = -(terms.mark_id * ID + claimant) }
        if add(account.marks, mark) == mark.by then bits = bits + 2 ^ (index - 1) end
      end
      return bits
    end,

    write = function(marks)
      local parts, expires = { string.char(TAG) }, 0
      for index, mark in ipairs(marks) do
        parts[index + 1], expires = pack(MARK, mark.percent, mark.ends, mark.by), math.max(expires, mark.ends)
      end
      call('SET', marks.name, table.concat(parts), 'PXAT', millis(expires))
    end,
  }
end

