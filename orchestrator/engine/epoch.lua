-- The epoch of the active watcher. `epoch.py` says what that is.
--
-- KEYS[1] state  hash, shared with work_queue.lua:
--                  term           the epoch: the active watcher's token, and the Redis instance it began on
--                  rebuilt        the instance whose contents have been rebuilt; passes run only on that one
--                  watched_until  the cache is current until then

local state = KEYS[1]
local operation, token, lease = unpack(ARGV)

if operation == 'inspect' then
  return {is_rebuilt(state) and 1 or 0, is_watched(state) and 1 or 0}
end
if operation == 'begin' then
  -- The work queue's frontier is a time, and a new master's clock may be behind the old one's.
  redis.call('HDEL', state, 'rebuilt', 'watched_until', 'frontier')
  redis.call('HSET', state, 'term', CACHE_FORMAT .. token .. instance())
  return 1
end
if not in_epoch(state, token) then return 0 end
if operation == 'resume' then
  redis.call('HSET', state, 'rebuilt', CACHE_FORMAT .. instance(), 'watched_until', now_ms() + lease)
elseif operation == 'renew' then
  redis.call('HSET', state, 'watched_until', now_ms() + lease)
elseif operation == 'end' then
  redis.call('HDEL', state, 'term', 'watched_until')
end
return 1
