-- One kind's cache.
--
-- KEYS[1] state     the controller's state hash (see epoch.lua)
-- KEYS[2] objects   hash: namespace/name -> trimmed JSON
-- KEYS[3] index     sorted set, by text: index NUL value NUL namespace/name
-- KEYS[4] position  string: the resourceVersion that the cache has reached; absent while it lags
-- KEYS[5] wholes    hash: namespace/name -> whole JSON, for the kinds that are shown

local state, objects, index, position, wholes = unpack(KEYS)
local operation = ARGV[1]

if operation == 'write' then
  local token, version, commands = ARGV[2], ARGV[3], cjson.decode(ARGV[4])
  if not in_epoch(state, token) then return 0 end
  for _, command in ipairs(commands) do
    local verb = command[1]
    redis.call(verb, string.sub(verb, 1, 1) == 'H' and objects or index, unpack(command, 2))
  end
  for name, text in pairs(cjson.decode(ARGV[5])) do
    if text == '' then redis.call('HDEL', wholes, name) else redis.call('HSET', wholes, name, text) end
  end
  if version == '' then redis.call('DEL', position) else redis.call('SET', position, version) end
  return 1
end

-- Reads answer nil unless the cache is known to have reached the version asked for.
local reached = tonumber(redis.call('GET', position))
if not reached or reached < tonumber(ARGV[2]) or not is_watched(state) then return false end

if operation == 'get' then
  local found = {}
  for i = 3, #ARGV do found[#found + 1] = redis.call('HGET', objects, ARGV[i]) or nil end
  return found
end

local prefix, found = ARGV[3], {}
local members = redis.call('ZRANGEBYLEX', index, '[' .. prefix, '(' .. prefix .. '\255')
if operation == 'members' then return members end

for _, member in ipairs(members) do
  found[#found + 1] = redis.call('HGET', objects, string.sub(member, #prefix + 1)) or nil
end
return found
