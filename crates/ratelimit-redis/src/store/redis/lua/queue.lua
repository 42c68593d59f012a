-- For a limit that waits: the end of a pause, followed by a claim for each process that is waiting.
--
-- If processes raced for each token, the same one could win every time. So a refused take claims
-- what comes free next, and later processes must leave that much. Once a claim is used up, its
-- process starts again at the back. A claim spends nothing, and lapses if its process does not come.
-- The memory store serves one process, so the Rust engine has the pause but no claims.
--
-- The start of a pause is stored as a claim of nothing that lapses then.
local function queues()
  local TAG, HEADER, HEADER_SIZE = 0x87, '<BI7', 8
  -- The process, the cost of its next take, the amount claimed, when that lapses, and whether the
  -- process's last take was refused, in which case only the head of its queue may try.
  local CLAIM, CLAIM_SIZE = '<I4I6I6I7B', 24
  local NO_TURN, HEAD, FOLLOWER, ROLES = 0, 1, 2, 4
  local MAX_CLAIMS, MAX_TAKES = 64, 1000
  -- A claim covers what comes free within SPAN of its turn, and lasts for GRACE after that turn.
  local SPAN, GRACE = 10000, 100000

  -- The amount claimed ahead of the current process, when the last of that lapses, and the process's
  -- own claim with its index.
  local function find(queue)
    local ahead, lapses = 0, now
    for index, claim in ipairs(queue.claims) do
      if claim.process == queue.process then return ahead, lapses, claim, index end
      -- A claim may have been made under a larger quota.
      ahead, lapses = ahead + math.min(claim.amount, queue.capacity), math.max(lapses, claim.lapses)
    end
    return ahead, lapses
  end

  -- When `amount` in all will have come free. Past the capacity, that goes by the quota's mean rate.
  local function free_at(account, amount)
    local terms = account.terms
    local beyond = amount - terms.capacity
    local lacking = account.used + math.min(beyond, 0)
    local time = lacking > 0 and terms.meter.frees(account, lacking) or now
    if beyond <= 0 then return time end
    return math.min(time + math.ceil(beyond * terms.period / terms.count), now + FOREVER)
  end

  -- Cuts each claim to an equal share of the capacity, but never below its next take.
  local function cut_claims(queue, share)
    for _, claim in ipairs(queue.claims) do
      local amount = math.max(share, claim.cost)
      if amount < claim.amount then claim.amount, queue.changed = amount, true end
    end
  end

  local function claim_amount(account, cost, share, ahead, turn)
    local takes = math.min(math.floor(share / cost), MAX_TAKES)
    local ends = math.max(turn, free_at(account, ahead + cost)) + SPAN
    while takes > 1 and free_at(account, ahead + takes * cost) > ends do
      takes = math.floor(takes / 2)
    end
    return math.max(takes, 1) * cost
  end

  return {
    load = function(terms, key)
      local value = read_string(key)
      local queue = { name = KEYS[key], capacity = terms.capacity, pause_left = 0, claims = {}, changed = false }
      if not value then return queue end
      if #value % CLAIM_SIZE ~= HEADER_SIZE or value:byte() ~= TAG then return nil end
      local _, paused_until = unpack_at(HEADER, value)
      queue.pause_left = math.max(paused_until - now, 0)
      for at = HEADER_SIZE + 1, #value, CLAIM_SIZE do
        local process, cost, amount, lapses, was_refused = unpack_at(CLAIM, value, at)
        -- A step back of the clock at most doubles a pause, and ends the claims that it would prolong.
        if amount == 0 then
          queue.paused_at = lapses
          if lapses - now > math.max(SMALL_STEP, paused_until - lapses) then queue.pause_left, queue.changed = 0, true end
        elseif lapses > now and lapses - now <= 2 * terms.max_wait + SMALL_STEP then
          queue.claims[#queue.claims + 1] =
            { process = process, cost = cost, amount = amount, lapses = lapses, was_refused = was_refused == 1 }
        end
      end
      return queue
    end,

    -- Notes which process the next take is from, and its role there.
    begin = function(queue, turn)
      local role = turn % ROLES
      queue.process = role ~= NO_TURN and (turn - role) / ROLES
      queue.is_queued = role == HEAD or role == FOLLOWER
      local _, _, own = find(queue)
      if role == HEAD and own and own.was_refused then own.was_refused, queue.changed = false, true end
    end,

    -- How much of `spendable` the current process may take.
    allowance = function(queue, spendable)
      local ahead, _, own = find(queue)
      if not own then return spendable - ahead end
      if own.was_refused then return 0 end
      local others = -own.amount
      for _, claim in ipairs(queue.claims) do others = others + claim.amount end
      return math.max(math.min(spendable - ahead, own.amount), spendable - others)
    end,

    admit = function(queue, amount)
      local _, _, own, index = find(queue)
      if not own then return end
      own.amount, queue.changed = own.amount - amount, true
      if own.amount <= 0 then table.remove(queue.claims, index) end
    end,

    -- Adds the claims ahead to a refused take's `wait`, and claims its turn if it will wait so long.
    refuse = function(account, cost, wait)
      local queue, terms = account.queue, account.terms
      local _, _, own = find(queue)
      local share = math.floor(terms.capacity / (#queue.claims + (own and 0 or 1)))
      cut_claims(queue, share)

      local ahead, lapses = find(queue)
      local turn = now + math.max(wait, 1)
      if ahead > 0 then
        -- If only claims stand in its way, it can also go once they have lapsed.
        turn = math.max(turn, math.min(free_at(account, ahead + cost), wait > 0 and math.huge or lapses))
      end

      local can_claim = own and not own.was_refused or not own and #queue.claims < MAX_CLAIMS
      if queue.process and can_claim and turn - now <= terms.max_wait then
        if not own then
          own = { process = queue.process, amount = claim_amount(account, cost, share, ahead, turn) }
          queue.claims[#queue.claims + 1] = own
        end
        own.cost, own.amount, own.was_refused = cost, math.max(own.amount, cost), true
        own.lapses, queue.changed = turn + math.min(GRACE, terms.max_wait), true
      end
      return turn - now
    end,

    pause = function(queue, length)
      if length > queue.pause_left then queue.pause_left, queue.paused_at, queue.changed = length, now, true end
    end,

    reset = function(queue)
      queue.pause_left, queue.claims, queue.changed = 0, {}, true
    end,

    write = function(queue)
      local expires = queue.pause_left > 0 and now + queue.pause_left or 0
      local parts = { pack(HEADER, TAG, expires) }
      for index, claim in ipairs(queue.claims) do
        parts[index + 1] = pack(CLAIM, claim.process, claim.cost, claim.amount, claim.lapses, claim.was_refused and 1 or 0)
        expires = math.max(expires, claim.lapses)
      end
      if queue.pause_left > 0 then parts[#parts + 1] = pack(CLAIM, 0, 0, 0, queue.paused_at or now, 0) end
      if expires == 0 then return call('DEL', queue.name) end
      call('SET', queue.name, table.concat(parts), 'PXAT', millis(expires))
    end,
  }
end

