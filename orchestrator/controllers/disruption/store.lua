-- Commands, and the provider-ID map that gives each node one role in one command.
--
-- KEYS[1] entries   the ledger's entries, for the lock's token
-- KEYS[2] state     the ledger's state
-- KEYS[3] claims    hash: provider ID or other identity of a node -> role:command
-- KEYS[4] held      hash: command -> JSON list of the identities it has claimed
-- KEYS[5] all       sorted set: command -> when it was submitted
-- KEYS[6] open      set of unfinished commands
-- KEYS[7] metrics   hash of counters
-- KEYS[8] command   hash: version, status, record_uid, record_version, cancel, error

local entries, state, claims, held, all, open, metrics, command = unpack(KEYS)
local operation, id = ARGV[1], ARGV[2]

local function owner(claim)
  return claim and string.match(claim, '^%a+:(.*)$')
end

local function held_by(holder)
  return cjson.decode(redis.call('HGET', held, holder) or '[]')
end

local function take(identity, claim)
  if redis.call('HSETNX', claims, identity, claim) == 0 then return end
  local identities = held_by(owner(claim))
  table.insert(identities, identity)
  redis.call('HSET', held, owner(claim), cjson.encode(identities))
end

local function release()
  for _, identity in ipairs(held_by(id)) do
    if owner(redis.call('HGET', claims, identity)) == id then redis.call('HDEL', claims, identity) end
  end
  redis.call('HDEL', held, id)
end

local function write(version, status, submitted, finished)
  redis.call('HSET', command, 'version', version, 'status', status)
  redis.call('ZADD', all, submitted, id)
  redis.call(finished == '1' and 'SREM' or 'SADD', open, id)
end

if operation == 'submit' then
  if redis.call('EXISTS', command) == 0 then write(unpack(ARGV, 3)) end
  return redis.call('HGETALL', command)
end

if operation == 'cancel' then
  if redis.call('SISMEMBER', open, id) == 1 then redis.call('HSET', command, 'cancel', 1) end
  return 1
end

-- Everything below is fenced, and answers nil to a caller that has lost its right to write.
local token = ARGV[3]

if operation == 'rebuild' then
  if not in_term(state, token) then return false end
  redis.call('DEL', claims, held)
  for _, pair in ipairs(cjson.decode(ARGV[4])) do take(pair[1], pair[2]) end
  return 1
end

if not holds_lock(entries, state, id, token) then return false end

if operation == 'claim' then
  local pairs_wanted, wanted = cjson.decode(ARGV[4]), {}
  for _, pair in ipairs(pairs_wanted) do
    local identity, claim = pair[1], pair[2]
    local current = wanted[identity] or redis.call('HGET', claims, identity)
    if current and current ~= claim then return {identity, current} end
    wanted[identity] = claim
  end
  for _, pair in ipairs(pairs_wanted) do take(pair[1], pair[2]) end
  return {}
elseif operation == 'save' then
  local record_uid, record_version, increments, version, status, submitted, finished = unpack(ARGV, 4)
  -- The comparison keeps a replayed call from counting twice.
  if redis.call('HGET', command, 'status') ~= status then
    for _, increment in ipairs(cjson.decode(increments)) do
      redis.call('HINCRBYFLOAT', metrics, increment[1], increment[2])
    end
  end
  write(version, status, submitted, finished)
  redis.call('HSET', command, 'record_uid', record_uid, 'record_version', record_version)
  if finished == '1' then
    release()
    redis.call('HDEL', command, 'cancel', 'error')
  end
elseif operation == 'error' then
  if redis.call('SISMEMBER', open, id) == 1 then redis.call('HSET', command, 'error', ARGV[4]) end
elseif operation == 'forget' then
  release()
  redis.call('DEL', command)
  redis.call('ZREM', all, id)
  redis.call('SREM', open, id)
end
return 1
