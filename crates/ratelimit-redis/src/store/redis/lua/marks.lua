-- The thresholds that an account has reached: each one's percent, the end of its period, and the id
-- of the operation that marked it. They are kept apart from the counter, so that a refund or a reset
-- does not free them.
local function threshold_marks()
  local TAG, MARK, SIZE = 0x90, '<Hdd', 18

  local function load(key)
    local value, marks = read_string(key), { name = KEYS[key], by_percent = {}, changed = false }
    if not value then return marks end
    if value:byte() ~= TAG or #value % SIZE ~= 1 then return nil end
    for at = 2, #value, SIZE do
      local percent, ends, claimant = unpack_at(MARK, value, at)
      if ends > now then marks.by_percent[percent] = { ends = ends, claimant = claimant } end
    end
    return marks
  end

  return {
    -- Marks the thresholds that the account has reached, and returns a bit for each that is
    -- `claimant`'s. So if a reply is lost, asking again with the same id gives the same bits.
    claim = function(account, claimant)
      local thresholds, bits = account.terms.thresholds, 0
      for index, threshold in ipairs(thresholds) do
        if account.used < threshold.amount then break end
        account.marks = account.marks or load(account.marks_key)
        if not account.marks then return FOREIGN_MARKS end
        local by_percent = account.marks.by_percent
        if not by_percent[threshold.percent] then
          by_percent[threshold.percent] = { ends = account.terms.meter.frees(account), claimant = claimant }
          account.marks.changed = true
        end
        if by_percent[threshold.percent].claimant == claimant then bits = bits + 2 ^ (index - 1) end
      end
      return bits
    end,

    write = function(marks)
      local parts, expires = { string.char(TAG) }, 0
      for percent, mark in pairs(marks.by_percent) do
        parts[#parts + 1], expires = pack(MARK, percent, mark.ends, mark.claimant), math.max(expires, mark.ends)
      end
      call('SET', marks.name, table.concat(parts), 'PXAT', millis(expires))
    end,
  }
end
