-- An account is one uid under one limit name: a meter's state, and perhaps slots, a ban, a queue
-- and the marks of its thresholds.

local TAKE, TAKE_QUIETLY, CHARGE, REFUND, RESET, RELEASE, RENEW, BAN = 0, 1, 2, 3, 4, 5, 6, 7
local STRIKE, PAUSE, FORECAST = 8, 9, 10

-- What an account's `change` can be: only its expiry is to be set, or its state too.
local TOUCHED, WRITTEN = 1, 2

local Slots, Bans, Queues, Marks

local function open(terms, key)
  local account
  if terms.meter then
    account, key = terms.meter.load(terms, key), key + 1
  else
    account = { terms = terms, used = 0 }
  end
  if account and terms.lease then
    account.slots, key = Slots.load(key), key + 1
    if not account.slots then return false end
  end
  if account and terms.ban_length then
    account.ban, key = Bans.load(key), key + 1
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
  if cost <= spendable then return (spendable - spendable % cost) / cost end
  return slot_weight(terms, cost) <= lendable and 1 or 0
end

local function admit(account, terms, cost, slot)
  if terms.floor > 0 and cost > balance(account, terms) then
    Slots.hold(account.slots, slot, slot_weight(terms, cost), terms.lease)
    return HELD, 0
  end
  account.change = WRITTEN
  return SPENT, terms.meter.charge(account, cost)
end

-- A refusal does not count during a pause, or while a lowered quota or a settlement has put the usage
-- past the capacity, since a client can foresee none of those.
local function strike(account, terms)
  local ban, queue = account.ban, account.queue
  if account.used > terms.capacity + (terms.overdraft or 0) or (queue and queue.pause_left > 0) then return end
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
    account.change = account.change or (not account.gone and TOUCHED)
    if slots then
      Slots.clear_lapsed(slots)
      slots.changed = true
    end
  end
  if possible and queue and queue.pause_left > 0 then wait = math.max(wait, queue.pause_left) end
  if ban then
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
    account.change = WRITTEN
  elseif action == CHARGE and meter and meter.has_ended and meter.has_ended(terms, detail) then
    return code, value
  elseif meter and terms.count > 0 and (action == CHARGE or account.used > 0) then
    if action == CHARGE then code, value = SPENT, meter.charge(account, amount) else meter.refund(account, amount, detail) end
    if account.used == 0 then meter.reset(account) end
    account.change = WRITTEN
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
  local terms, change = account.terms, account.change
  local meter = change and terms.meter
  if meter and meter.keep then
    if change == WRITTEN then meter.keep(account) end
  elseif meter and account.used == 0 then
    call('DEL', KEYS[account.key])
  elseif meter then
    local expiry = millis(meter.frees(account, account.used))
    if change == WRITTEN then meter.write(account, expiry) else call('PEXPIREAT', KEYS[account.key], expiry) end
  end
  if account.slots and account.slots.changed then Slots.write(account.slots) end
  if account.ban and account.ban.changed then Bans.write(account.ban, terms) end
  if account.queue and account.queue.changed then Queues.write(account.queue) end
  if account.marks and account.marks.changed then Marks.write(account.marks) end
end

