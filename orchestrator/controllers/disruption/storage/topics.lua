-- Who follows which topic. A follower too many only costs a pass.
--
-- KEYS[1] open       sorted set: unfinished command -> when it was submitted
-- KEYS[2] followers  sorted set, by text: topic NUL command
-- KEYS[3] followed   hash: command -> JSON list of its topics
-- KEYS[4] announced  sorted set: topic -> when it was last announced. A command says what it follows only after it has
--                    read the cluster, and finds here what it has missed in between.

local open, followers, followed, announced = unpack(KEYS)
local operation, topics = ARGV[1], cjson.decode(ARGV[2])
local REMEMBERED_MS = 20000

local function followers_of(topic)
  local found = redis.call('ZRANGEBYLEX', followers, '[' .. topic .. '\0', '(' .. topic .. '\1')
  for i, member in ipairs(found) do found[i] = string.sub(member, #topic + 2) end
  return found
end

local function longest_waiting(topic, most)
  local found, submitted = followers_of(topic), {}
  for _, id in ipairs(found) do submitted[id] = tonumber(redis.call('ZSCORE', open, id)) or math.huge end
  table.sort(found, function(a, b) return submitted[a] < submitted[b] end)
  found = {unpack(found, 1, math.min(most, #found))}
  for _, id in ipairs(found) do redis.call('ZREM', followers, topic .. '\0' .. id) end
  return found
end

if operation == 'announce' then
  local most, now, woken = tonumber(ARGV[3]), now_ms(), {}
  if redis.call('EXISTS', open) == 0 then return woken end
  redis.call('ZREMRANGEBYSCORE', announced, 0, now - REMEMBERED_MS)
  for _, topic in ipairs(topics) do
    redis.call('ZADD', announced, now, topic)
    for _, id in ipairs(most > 0 and longest_waiting(topic, most - #woken) or followers_of(topic)) do
      table.insert(woken, id)
    end
  end
  redis.call('PEXPIRE', announced, REMEMBERED_MS)
  return woken
end

local id, since = ARGV[3], tonumber(ARGV[4])
for _, topic in ipairs(cjson.decode(redis.call('HGET', followed, id) or '[]')) do
  redis.call('ZREM', followers, topic .. '\0' .. id)
end
if operation == 'bookmark' then
  if redis.call('HEXISTS', followed, id) == 1 then redis.call('HSET', followed, id, '[]') end
  return now_ms()
end
if #topics == 0 then
  redis.call('HDEL', followed, id)
  return 0
end
redis.call('HSET', followed, id, ARGV[2])
local now, has_missed = now_ms(), false
for _, topic in ipairs(topics) do
  redis.call('ZADD', followers, 0, topic .. '\0' .. id)
  local at = tonumber(redis.call('ZSCORE', announced, topic)) or 0
  has_missed = has_missed or (since <= at and at <= now)
end
if has_missed then return 1 end
if since < now - REMEMBERED_MS then return false end
return 0
