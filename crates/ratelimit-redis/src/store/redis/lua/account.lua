-- An account is one uid under one limit name: a meter's state, and perhaps slots, a ban, a queue
-- and the marks of its thresholds.

local TAKE, TAKE_QUIETLY, CHARGE, REFUND, RESET, RELEASE, RENEW, BAN = 0, 1, 2, 3, 4, 5, 6, 7
local STRIKE, PAUSE, FORECAST = 8, 9, 10

local Slots, Bans, Queues, Marks, Changes

-- An account `is_stale` if its key's expiry is not the one that its own quota would set.
local function load_counter(terms, key)
  local meter, value = terms.meter, read_string(key)
  local account = meter.decode(terms, value)
  if account and value and terms.count > 0 then
    local ahead = is_ahead(unpack_at('<I7', value, meter.stamp_at), terms)
    local own, expiry = is_own(key, whole_at(account), margin(terms, account.peak))
    own = own and not (ahead or account.is_misaligned)
    if expiry and not own then
      Changes = Changes or quota_changes()
      account = Changes.adopt(terms, key, value, expiry, account.peak)
    elseif ahead then
      account = meter.decode(terms, false)
    end
    if not own then account.is_stale = true end
  end
  if account then account.key = key end
  return account
end

local function save_counter(account)
  local value, peak = account.terms.meter.encode(account)
  local whole = whole_at(account)
  local expiry = whole and whole + margin(account.terms, peak) or 0
  if account.others then expiry = Changes.save(account, value, expiry) end
  if expiry == 0 then return call('DEL', KEYS[account.key]) end
  call('SET', KEYS[account.key], value, 'PXAT', expiry)
end

-- Applies a meter's `charge` or `refund`, and returns what that does.
local function change(account, method, amount, stamp)
  local before = account.used
  local result = method(account, amount, stamp)
  if account.others then Changes.follow(account.others, account.used - before, stamp) end
  account.changed = true
  return result
end

local function open(terms, key)
  local account
  if terms.meter then
    account, key = (terms.meter.load or load_counter)(terms, key), key + 1
  else
    account = { terms = terms, used = 0 }
  end
  if account and terms.lease then
    account.slots, key = Slots.load(key), key + 1
    if not account.slots then return false end
  end
  if account and terms.ban_length then
    account.ban, key = Bans.load(terms, key), key + 1
    if not account.ban then return false end
  end
  if account and terms.max_wait then
    account.queue, key = Queues.load(terms, key), key + 1
    if not account.queue then return false end
  end
  if account and terms.thresholds then account.marks_key = key end
  return account or false
end

-- What can be spent, and what can be lent.
local function balance(account, terms)
  local present, floor = terms.capacity - account.used, terms.floor
  if present <= 0 then return 0, 0 end
  if floor == 0 then return present, 0 end
  return math.max(present - floor, 0), math.max(math.min(present, floor) - account.slots.held, 0)
end

-- A request holds as many concurrency slots as it costs, but borrows one token whatever it costs.
local function slot_weight(terms, cost)
  return terms.meter and 1 or cost
end

-- How many takes of `cost` would be admitted. Those that travel as one never borrow.
local function room(account, cost)
  local terms, ban, queue = account.terms, account.ban, account.queue
  if terms.count == 0 or cost > terms.capacity or (ban and ban.left > 0) then return 0 end
  if queue and queue.pause_left > 0 then return 0 end
  if cost == 0 then return 1 end
  local spendable, lendable = balance(account, terms)
  if terms.has_turns then
    if queue.is_queued then spendable = math.max(terms.capacity + terms.overdraft - account.used, 0) end
    spendable = Queues.allowance(queue, spendable)
  end
  if cost <= spendable then
    spendable = spendable + (account.past_cap or 0)
    return (spendable - spendable % cost) / cost
  end
  return slot_weight(terms, cost) <= lendable and 1 or 0
end

local function admit(account, terms, cost, slot)
  if terms.floor > 0 and cost > balance(account, terms) then
    Slots.hold(account.slots, slot, slot_weight(terms, cost), terms.lease)
    return HELD, 0
  end
  return SPENT, change(account, terms.meter.charge, cost)
end

-- A refusal does not count during a pause, or while a lowered quota or a settlement has put the usage
-- past the capacity, since a client can foresee none of those.
local function strike(account, terms)
  local ban, queue, most = account.ban, account.queue, terms.capacity + (terms.overdraft or 0)
  if account.used > most or (queue and queue.pause_left > 0) then return end
  if account.others and Changes.any_exceeds(account, most) then return end
  if ban and ban.left == 0 and terms.refusals > 0 then Bans.strike(ban, terms) end
end

local function refuse(account, terms, cost, counts)
  local slots, ban, queue, wait = account.slots, account.ban, account.queue, NO_WAIT
  local possible = terms.count > 0 and cost <= terms.capacity
  local spendable, lendable = balance(account, terms)
  if possible and cost > spendable and slot_weight(terms, cost) > lendable then
    -- The tokens that must be present: enough to borrow one, or else to spend the cost.
    local needed = slots and slots.held < terms.floor and slots.held + 1 or terms.floor + cost
    local time = terms.meter and needed <= terms.capacity
      and terms.meter.frees(account, account.used + needed - terms.capacity)
    if time then wait = time - now end
    -- The counter has to last until the wait that is reported is over.
    account.changed = account.changed or account.is_stale
    if slots then
      Slots.clear_lapsed(slots)
      slots.changed = true
    end
  end
  if possible and queue and queue.pause_left > 0 then wait = math.max(wait, queue.pause_left) end
  if ban then
    if ban.is_shortened and cost > 0 then ban.changed = true end
    if counts and cost > 0 then strike(account, terms) end
    if ban.left > 0 then return BANNED, math.max(ban.left, wait) end
  end
  if possible and cost > 0 and terms.has_turns then wait = Queues.refuse(account, cost, wait) end
  return possible and LATER or NEVER_FITS, wait
end

-- Returns the code, and its stamp or wait.
local function adjust(account, terms, action, amount, detail)
  local meter, slots, code, value = terms.meter, account.slots, ALLOWED, 0
  if action == BAN then
    Bans.impose(account.ban, detail)
  elseif action == STRIKE then
    strike(account, terms)
    if account.ban and account.ban.left > 0 then code, value = BANNED, account.ban.left end
  elseif action == PAUSE then
    if account.queue then Queues.pause(account.queue, detail) end
  elseif action == FORECAST then
    local lacking = account.used + amount - terms.capacity
    local time = lacking > 0 and meter.frees(account, lacking) or now
    code, value = LATER, math.max(time - now, account.queue and account.queue.pause_left or 0)
  elseif action == RELEASE then
    Slots.release(slots, detail, slot_weight(terms, amount))
  elseif action == RENEW then
    Slots.renew(slots, detail, slot_weight(terms, amount), terms.lease)
  elseif action == RESET then
    if meter then meter.reset(account) end
    if terms.floor > 0 then Slots.reset(slots) end
    if account.queue then Queues.reset(account.queue) end
    account.changed, account.others = true, account.others and {}
  elseif action == CHARGE then
    if meter and terms.count > 0 and not (meter.has_ended and meter.has_ended(terms, detail)) then
      code, value = SPENT, change(account, meter.charge, amount)
    end
  else
    local room = terms.count > 0 and account.used or 0
    if detail == ANY_STAMP and amount > room then code, value = SURPLUS, amount - room end
    if room > 0 or (terms.count > 0 and account.tokens) then
      change(account, meter.refund, amount, detail)
      if account.used == 0 and (account.kept_until or 0) <= now then meter.reset(account) end
    end
  end
  return code, value
end

-- Carries out an action for `admitted` identical requests, or for a refused one if that is 0.
-- Returns the code, its stamp or wait, what remains or minus the overage, and the wait until that grows.
local function apply(account, action, amount, needed, detail, admitted)
  local terms, code, value = account.terms, ALLOWED, 0
  if action > TAKE_QUIETLY then
    code, value = adjust(account, terms, action, amount, detail)
  elseif terms.is_soft then
    if admitted > 0 and amount > 0 and terms.count > 0 then code, value = admit(account, terms, amount * admitted) end
  -- A peek may follow an adjustment in its request, so it is judged afresh.
  elseif (admitted == 0 or amount == 0 or terms.is_shadow) and room(account, needed) == 0 then
    code, value = refuse(account, terms, needed, action == TAKE)
  elseif admitted > 0 and needed > 0 then
    if terms.has_turns then Queues.admit(account.queue, needed * admitted) end
    if amount > 0 then code, value = admit(account, terms, amount * admitted, detail) end
  end

  local spendable, lendable = balance(account, terms)
  local used, over = account.used, account.used - terms.capacity
  local time = used > 0 and terms.count > 0 and terms.meter.frees(account, over > 0 and over + 1 or 1)
  return code, value, over > 0 and -over or spendable + lendable, time and time - now or NO_WAIT
end

local function save(account)
  local terms = account.terms
  if account.changed and terms.meter then (terms.meter.save or save_counter)(account) end
  if account.slots and account.slots.changed then Slots.write(account.slots) end
  if account.ban and account.ban.changed then Bans.write(account.ban, terms) end
  if account.queue and account.queue.changed then Queues.write(account.queue) end
  if account.marks and account.marks.changed then Marks.write(account.marks) end
end

