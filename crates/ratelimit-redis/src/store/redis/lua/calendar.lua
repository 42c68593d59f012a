-- A window whose edges the calendar sets: when it opened, what it has admitted, and when it ends.
local function calendar()
  local TAG, FORMAT, SIZE = 0x83, '<BI7I6I7', 21
  local window = fixed_window()
  return {
    stamp_at = 2,

    decode = function(terms, value)
      local opened, used, ends = now, 0, terms.ends
      if value then
        if #value ~= SIZE then return nil end
        local tag, old_opened, old_used, old_ends = unpack_at(FORMAT, value)
        if tag ~= TAG then return nil end
        if old_used > 0 and old_opened >= terms.starts then
          opened, used = old_opened, old_used
          -- After a step back of the clock, the later period stays in force.
          if opened >= ends then ends = old_ends end
        end
      end
      return { terms = terms, key = 0, used = used, changed = false, opened = opened, ends = ends }
    end,

    frees = function(account)
      return account.ends
    end,

    charge = window.charge,
    has_ended = function(terms, stamp)
      return stamp < terms.starts
    end,
    refund = window.refund,

    reset = function(account)
      account.opened, account.used, account.ends = now, 0, account.terms.ends
    end,

    encode = function(account)
      return pack(FORMAT, TAG, account.opened, account.used, account.ends)
    end,
  }
end

