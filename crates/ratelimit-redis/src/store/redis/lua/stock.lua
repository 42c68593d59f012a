-- A bucket with no refill. It stores what is left, so a changed cap neither adds nor takes any.
local function stock()
  local TAG, FORMAT, SIZE = 0x85, '<BI6', 7

  local function set(account, tokens)
    local capacity = account.terms.capacity
    account.tokens, account.used, account.past_cap = tokens, math.max(capacity - tokens, 0), math.max(tokens - capacity, 0)
    return account
  end

  return {
    load = function(terms, key)
      local value = read_string(key)
      local tag, tokens = TAG, 0
      if value then
        if #value ~= SIZE then return nil end
        tag, tokens = unpack_at(FORMAT, value)
        if tag ~= TAG then return nil end
      end
      return set({ terms = terms, key = key, changed = false }, tokens)
    end,

    frees = function() return nil end,

    charge = function(account, amount)
      set(account, math.max(account.tokens - amount, 0))
      return now
    end,

    -- Only a grant stops at the cap.
    refund = function(account, amount, stamp)
      set(account, account.tokens + math.min(amount, stamp == ANY_STAMP and account.used or MAX_USED - account.tokens))
    end,

    reset = function(account)
      set(account, account.tokens + account.used)
    end,

    -- Stock never expires, and an absent key means that there is none.
    save = function(account)
      if account.tokens > 0 then
        call('SET', KEYS[account.key], pack(FORMAT, TAG, account.tokens))
      else
        call('DEL', KEYS[account.key])
      end
    end,
  }
end

