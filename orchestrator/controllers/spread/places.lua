-- One spread's places. A subset holds, for each version, its active pods in the cache, plus those being created,
-- minus those being deleted. An entry ends in the same call that counts, so no pod is ever counted twice or not at all.
--
-- KEYS[1] entries   hash: "create:<reservation id>" or "delete:<pod uid>" -> JSON with
--                     subset, version, at
--                     name    the key under which the status shows it
--                     proof   create: the prefix in the cache's index that its pod will have
--                             delete: the member of that index that its pod has while it is active
--                     former  create by name: the proof of an earlier pod of that name
--                     vacated create: the field of its own pod's delete, if that came before the cache saw the pod
--                     ticket  delete: the reservation id that its pod was created with
--                     own     delete: the proof of its pod's creation
-- KEYS[2] state     the controller's state hash (see epoch.lua)
-- KEYS[3] index     the index of the cache of pods (see cache.lua)
-- KEYS[4] position  that cache's position
-- KEYS[5] counted   string: the Redis instance on which that cache has been whole

local entries, state, index, position, counted = unpack(KEYS)
local now = now_ms()
local operation, create_ms, delete_ms = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local KEPT_MS = 3600000

local function starting_with(prefix)
  return '[' .. prefix, '(' .. prefix .. '\255'
end

local function has_appeared(entry)
  for _, member in ipairs(redis.call('ZRANGEBYLEX', index, starting_with(entry.proof))) do
    if member ~= entry.former then return true end
  end
  return false
end

-- Drops the entries that the cache has caught up with, and returns the others.
local function settle()
  local open, fields = {}, redis.call('HGETALL', entries)
  for i = 1, #fields, 2 do open[fields[i]] = cjson.decode(fields[i + 1]) end
  local function drop(field)
    open[field] = nil
    redis.call('HDEL', entries, field)
  end
  for field, entry in pairs(open) do
    if not entry.ticket and has_appeared(entry) then drop(field) end
  end
  for field, entry in pairs(open) do
    if entry.ticket then
      local creation = open['create:' .. entry.ticket]
      local is_coming = creation and creation.vacated == field
      if not is_coming and not redis.call('ZSCORE', index, entry.proof) then drop(field) end
    end
  end
  return open
end

local function add(field, entry)
  entry.at = now
  redis.call('HSET', entries, field, cjson.encode(entry))
  redis.call('PEXPIRE', entries, KEPT_MS)
end

-- A new watcher lists everything again, but what the last one left is still good to count with, if it has all survived.
local function can_count()
  if is_rebuilt(state) then redis.call('SET', counted, instance()) end
  return redis.call('GET', counted) == instance()
end

local operations = {}

-- `choices` lists {subset, cap, prefix}; an uncapped one has the cap -1. Returns the subset, or '' if all are full.
function operations.reserve(field, entry, choices)
  if not can_count() then return false end
  entry, choices = cjson.decode(entry), cjson.decode(choices)
  local open = settle()
  -- The name was admitted before. If that pod has been deleted since, the two entries cancel, and this is a new pod.
  local earlier = open[field]
  open[field] = nil
  if earlier and earlier.vacated and open[earlier.vacated] then
    entry.former = open[earlier.vacated].own
    open[earlier.vacated] = nil
    redis.call('HDEL', entries, field, earlier.vacated)
  elseif earlier and earlier.version == entry.version then
    for _, choice in ipairs(choices) do
      if choice[1] == earlier.subset then
        add(field, earlier)
        return earlier.subset
      end
    end
  end
  -- While the cache lags, an old reservation is more likely a pod that it has not seen than one that was never made.
  local is_current = is_watched(state) and redis.call('EXISTS', position) == 1
  local extra = {}
  for _, each in pairs(open) do
    local counts = now - each.at <= (each.ticket and delete_ms or create_ms) or not (each.ticket or is_current)
    if counts and each.version == entry.version then
      extra[each.subset] = (extra[each.subset] or 0) + (each.ticket and -1 or 1)
    end
  end
  for _, choice in ipairs(choices) do
    local subset, cap, prefix = unpack(choice)
    if cap < 0 then return subset end
    if redis.call('ZLEXCOUNT', index, starting_with(prefix)) + (extra[subset] or 0) < cap then
      entry.subset = subset
      entry.former = entry.former or redis.call('ZRANGEBYLEX', index, starting_with(entry.proof))[1]
      add(field, entry)
      return subset
    end
  end
  return ''
end

function operations.vacate(field, entry)
  local earlier = redis.call('HGET', entries, field)
  if earlier and now - cjson.decode(earlier).at <= delete_ms then return end
  entry = cjson.decode(entry)
  add(field, entry)
  local creation = redis.call('HGET', entries, 'create:' .. entry.ticket)
  if creation then
    creation = cjson.decode(creation)
    creation.vacated = field
    redis.call('HSET', entries, 'create:' .. entry.ticket, cjson.encode(creation))
  end
end

-- A pod can come and go with no call in between to see it.
function operations.pod_deleted(field, proof)
  local entry = redis.call('HGET', entries, field)
  if entry and cjson.decode(entry).former ~= proof then redis.call('HDEL', entries, field) end
end

-- Only if it is still the entry that was seen to run out.
function operations.expire(field, at)
  local entry = redis.call('HGET', entries, field)
  if entry and cjson.decode(entry).at == tonumber(at) then redis.call('HDEL', entries, field) end
end

function operations.list()
  can_count()
  return cjson.encode(settle())
end

return operations[operation](unpack(ARGV, 4))
