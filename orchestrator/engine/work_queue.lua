-- Every transition of one controller's work queue.
--
-- KEYS[1] entries   hash: key name -> JSON with
--                     generation  only a message that carries it may start a pass
--                     step        the task that runs next
--                     due         when it should run
--                     sent        when its message was last published; absent if none is under way
--                     resent      an earlier copy of that message may still be under way
--                     waits       healthy waits since anything changed
--                     failures    failed passes in a row
--                     token       the lock, while a pass runs
--                     expires     when the lock runs out
--                     woken       a wake-up arrived during that pass: true, or the changes that caused them all
--                     unsure      the last pass may have made writes that it did not note
-- KEYS[2] schedule  sorted set: key name -> when the sweeper next looks at it
-- KEYS[3] state     hash with the fields of epoch.lua, and
--                     generation  the last one given out
--                     frontier    the latest `sent` of any message that has begun a pass
-- KEYS[4] queue     Celery's list of this controller's messages
-- KEYS[5] waiting   sorted set: key name -> when it should run, for keys that no pass holds
-- KEYS[6] dead_letters  hash: key name -> why its last pass could not read its record
-- KEYS[7] own_changes   sorted set: key name NUL change -> when a pass made it, until the watcher reports it
-- KEYS[8] metrics   hash of counters
-- KEYS[9] notes     string: what one pass leaves for the next (begin and finish only)
-- KEYS[10] primary  hash: a cache, from which `begin` reads the key's object to save the pass a round trip (optional)
-- KEYS[11] position string: how current that hash is

local entries, schedule, state, queue, waiting, dead_letters, own_changes, metrics, notes, primary, position = unpack(KEYS)
-- The arguments come as one JSON list, since each one that is sent by itself costs the client as much as the list.
local operation, arguments = ARGV[1], cjson.decode(ARGV[2])
local first_step = arguments[1]
local now = now_ms()

local OVERDUE_MS = 5000    -- a message this late is presumed lost
local COUNTDOWN_MS = 10000 -- longer waits stay here, because Celery redelivers what a worker holds for long
local EARLY_MS = 1000      -- a message this early comes from a worker whose clock is wrong
local LATE_MS = 1000       -- a key this late is waiting for a free worker
local NOTES_MS = 600000
local OWN_CHANGES_MS = 60000
local MOST_CAUSES = 64     -- past this, a pass is followed by another whoever made the changes
-- A key that is due within this time counts as waiting.
local WAITING_WINDOW_MS = 3600000

local function load(name)
  local text = redis.call('HGET', entries, name)
  if not text then return nil end
  local is_json, entry = pcall(cjson.decode, text)
  if is_json and type(entry) == 'table' and entry.step and tonumber(entry.due) then return entry end
  -- An entry only says when to look. One that is damaged is begun afresh, as if its worker had died.
  return {step = first_step, due = 0, waits = 0, failures = 0, token = 'damaged', expires = 0}
end

local function store(name, entry, look_at)
  redis.call('HSET', entries, name, cjson.encode(entry))
  redis.call('ZADD', schedule, look_at, name)
end

-- Returns the message that the caller must now publish.
local function send(name, entry)
  entry.sent = now
  store(name, entry, math.max(entry.due, now) + OVERDUE_MS)
  return {name, entry.step, entry.generation, math.max(0, entry.due - now)}
end

-- A key that sleeps has no message until it is due. Most sleeps end early, and then cost none.
local function plan(name, entry, delay, is_countdown)
  entry.generation = redis.call('HINCRBY', state, 'generation', 1)
  entry.due, entry.sent, entry.resent = now + delay, nil, nil
  redis.call('ZADD', waiting, entry.due, name)
  local longest = is_countdown and COUNTDOWN_MS or 0
  if delay <= longest then return send(name, entry) end
  store(name, entry, entry.due - longest / 2)
  return false
end

local function wake(name, step, change, messages)
  local entry = load(name) or {step = step, failures = 0, due = math.huge}
  entry.waits = 0
  if entry.token then
    -- Only when the pass ends is it known which changes were its own.
    local causes = entry.woken or {}
    if change and causes ~= true and #causes < MOST_CAUSES then table.insert(causes, change) else causes = true end
    entry.woken = causes
    redis.call('HSET', entries, name, cjson.encode(entry))
  elseif entry.due > now then
    table.insert(messages, plan(name, entry, 0))
  end
end

-- Stores the changes that the watcher has yet to report. Returns whether anything else woke the key.
local function settle_own_changes(name, woken, changes)
  local unreported, is_woken = {}, woken == true
  for _, change in ipairs(changes) do unreported[change] = true end
  for _, change in ipairs(type(woken) == 'table' and woken or {}) do
    is_woken = is_woken or not unreported[change]
    unreported[change] = nil
  end
  for change in pairs(unreported) do redis.call('ZADD', own_changes, now, name .. '\0' .. change) end
  if next(unreported) then redis.call('PEXPIRE', own_changes, OWN_CHANGES_MS) end
  return is_woken
end

local operations = {}

-- Each of `wakes` has a key, the step that it begins with, and perhaps a change, which wakes it unless it is its own.
function operations.wake(wakes)
  local messages = {}
  for _, each in ipairs(wakes) do
    local name, step, change = unpack(each)
    if not change or redis.call('ZREM', own_changes, name .. '\0' .. change) == 0 then
      wake(name, step, change, messages)
    end
  end
  return messages
end

function operations.begin(name, generation, token, lease, object)
  local entry = load(name)
  if not entry then return false end
  if entry.token ~= token then
    if entry.token or entry.generation ~= generation then return false end
    if entry.due > now + EARLY_MS or not is_rebuilt(state) then
      entry.sent = nil
      store(name, entry, entry.due)
      return false
    end
    -- If this were the earlier of two copies, the whole backlog between them would look overtaken.
    if not entry.resent and (entry.sent or 0) > (tonumber(redis.call('HGET', state, 'frontier')) or 0) then
      redis.call('HSET', state, 'frontier', entry.sent)
    end
    entry.token, entry.expires, entry.sent = token, now + lease, nil
    store(name, entry, now + lease)
    redis.call('ZREM', waiting, name)
  end
  return {
    now, entry.step, entry.waits, entry.failures, entry.unsure and 1 or 0, is_watched(state) and 1 or 0,
    redis.call('ZCOUNT', schedule, '-inf', now + WAITING_WINDOW_MS), redis.call('GET', notes) or '',
    primary and redis.call('HGET', primary, object) or '', position and redis.call('GET', position) or '',
  }
end

function operations.renew(name, token, lease)
  local entry = load(name)
  -- Even if nobody has taken the lock, a worker that stalled this long must not act on what it read before.
  if not entry or entry.token ~= token or entry.expires <= now then return 0 end
  entry.expires = now + lease
  store(name, entry, entry.expires)
  return 1
end

-- `delay` is negative when the key has nothing more to do. `counts` has pairs of a counter and an amount.
function operations.finish(name, token, step, delay, is_countdown, waits, failures, new_notes, unreadable, changes, counts)
  local entry = load(name)
  if not entry or entry.token ~= token then return false end
  for _, count in ipairs(counts) do redis.call('HINCRBYFLOAT', metrics, unpack(count)) end
  if new_notes ~= '' then redis.call('SET', notes, new_notes, 'PX', NOTES_MS) end
  if unreadable ~= '' then
    redis.call('HSET', dead_letters, name, unreadable)
  else
    redis.call('HDEL', dead_letters, name)
  end
  local next_entry = {step = step, waits = waits, failures = failures}
  next_entry.unsure = next_entry.failures > 0 or nil
  if settle_own_changes(name, entry.woken, changes) then
    next_entry.waits = 0
    return plan(name, next_entry, 0)
  end
  if delay >= 0 then return plan(name, next_entry, delay, is_countdown) end
  redis.call('HDEL', entries, name)
  redis.call('ZREM', schedule, name)
  return false
end

function operations.sweep(limit)
  redis.call('ZREMRANGEBYSCORE', own_changes, '-inf', now - OWN_CHANGES_MS)
  if not is_rebuilt(state) then return {} end
  -- The queue is first in, first out. While it has a backlog, a message is lost only if one sent after it
  -- has already run; republishing the others would multiply the backlog.
  local frontier = tonumber(redis.call('HGET', state, 'frontier')) or 0
  if redis.call('LLEN', queue) == 0 then frontier = math.huge end
  local messages = {}
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', schedule, '-inf', now, 'LIMIT', 0, limit)) do
    local entry = load(name)
    if not entry then
      redis.call('ZREM', schedule, name)
      redis.call('ZREM', waiting, name)
    elseif entry.token then
      entry.token, entry.expires, entry.woken, entry.unsure = nil, nil, nil, true
      table.insert(messages, plan(name, entry, 0))
    elseif not entry.sent then
      table.insert(messages, send(name, entry))
    elseif entry.sent < frontier then
      entry.resent = true
      table.insert(messages, send(name, entry))
    else
      redis.call('ZADD', schedule, now + OVERDUE_MS, name)
    end
  end
  return messages
end

function operations.next_look()
  local look_at = redis.call('ZRANGEBYSCORE', schedule, '(' .. now, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2]
  return look_at and look_at - now or false
end

function operations.measure()
  local oldest = tonumber(redis.call('ZRANGE', waiting, 0, 0, 'WITHSCORES')[2]) or now
  local keys = redis.call('HLEN', entries)
  return {
    keys, keys - redis.call('ZCARD', waiting), redis.call('ZCOUNT', waiting, '-inf', now - LATE_MS),
    math.max(0, now - oldest), redis.call('LLEN', queue),
  }
end

return operations[operation](unpack(arguments, 2))
