-- Decides a batch of requests in order. ARGV[1] holds the operations, and each further argument the
-- terms of one limit.

local ANOTHER_OPERATION, JUDGE_ONLY = 1, 2
local LENDS, BANS, SHADOW, CALENDAR, WAITS, SOFT, NOTIFIES = 1, 2, 4, 8, 16, 32, 64
local METERS = { token_bucket, fixed_window, sliding_log, sliding_counter, calendar, stock }

local all_terms, meters = {}, {}
for index = 2, #ARGV do
  local raw = ARGV[index]
  local algorithm, flags, count, capacity, period, floor, at = unpack_at(TERMS, raw)
  local make_meter = METERS[algorithm]
  meters[algorithm] = meters[algorithm] or make_meter and make_meter()
  local terms = { meter = meters[algorithm], count = count, capacity = capacity, period = period, floor = floor }
  if flags > 0 then
    terms.is_shadow = bit.band(flags, SHADOW) > 0
    terms.is_soft = bit.band(flags, SOFT) > 0
    if bit.band(flags, LENDS) > 0 then
      Slots = Slots or leased_slots()
      terms.lease, at = unpack_at('<d', raw, at)
    end
    if bit.band(flags, BANS) > 0 then
      Bans = Bans or bans()
      terms.refusals, terms.within, terms.ban_length, at = unpack_at('<ddd', raw, at)
    end
    if bit.band(flags, WAITS) > 0 then
      Queues = Queues or queues()
      terms.max_wait, terms.overdraft, at = unpack_at('<dd', raw, at)
      -- Lent tokens come back at any moment, so they have no turns to claim.
      terms.has_turns = floor == 0
    end
    if bit.band(flags, NOTIFIES) > 0 then
      Marks, terms.thresholds = Marks or threshold_marks(), {}
      local count
      terms.mark_id, count, at = unpack_at('<dd', raw, at)
      for number = 1, count do
        local percent, amount
        percent, amount, at = unpack_at('<dd', raw, at)
        terms.thresholds[number] = { percent = percent, amount = amount }
      end
    end
    -- Lua knows no time zones, so the client sends the edges near its own idea of the time.
    if bit.band(flags, CALENDAR) > 0 then
      local edges = { unpack_at('<dddd', raw, at) }
      for edge = 1, 3 do
        if edges[edge] <= now and now < edges[edge + 1] then
          terms.starts, terms.ends, terms.period = edges[edge], edges[edge + 1], edges[edge + 1] - edges[edge]
        end
      end
      if not terms.starts then return redis.error_reply(string.format('CLOCK %.0f', now)) end
    end
  end
  all_terms[index - 1] = terms
end

local accounts, answers, answered = {}, express_answers or { pack('<d', now) }, 1
local keys, actions, amounts, needs, details, claimants = {}, {}, {}, {}, {}, {}

-- If only some of the identical requests are admitted, an operation's second answer joins its first.
local function answer(count, admitted, is_second)
  for index = 1, count do
    local account, packed = accounts[keys[index]]
    if account then
      local code, value, remaining, reset = apply(account, actions[index], amounts[index], needs[index], details[index], admitted)
      packed = pack(ANSWER, code, admitted, value, remaining, reset)
    else
      packed = pack(ANSWER, FOREIGN, admitted, 0, 0, 0)
    end
    if claimants[index] > 0 then packed = packed .. pack(MARKS, account and Marks.claim(account, claimants[index]) or 0) end
    local place = express_answers and keys[index] + 1 or answered + index
    answers[place] = is_second and answers[place] .. packed or packed
  end
end

local operations, at = ARGV[1], 1
while at < #operations do
  local count, admitted = 0, FOREVER
  local next, times, action, terms, key, amount, detail, claimant, needs_one
  repeat
    next, times, action, terms, key, amount, detail, claimant, needs_one, at = unpack_at(OPERATION, operations, at)
    -- A cost of 0 that is settled afterwards needs 1 to be left.
    local needed = amount + needs_one
    local account = accounts[key]
    if account == nil then
      account = open(all_terms[terms], key)
      accounts[key] = account
    end
    if account and action <= TAKE_QUIETLY and not (account.terms.is_shadow or account.terms.is_soft) then
      if account.terms.has_turns then Queues.begin(account.queue, detail) end
      local fitting = room(account, needed)
      if fitting < admitted then admitted = fitting end
    end
    count = count + 1
    keys[count], actions[count], amounts[count], details[count] = key, action, amount, detail
    needs[count], claimants[count] = needed, claimant
  until next ~= ANOTHER_OPERATION

  admitted = next == JUDGE_ONLY and 0 or math.min(admitted, times)
  if admitted > 0 then answer(count, admitted) end
  if admitted < times then answer(count, 0, admitted > 0) end
  answered = answered + count
end

for key = 1, #KEYS do
  if accounts[key] then save(accounts[key]) end
end
return table.concat(answers)
