-- In scope in every script. `state` and `entries` are the keys that work_queue.lua describes.
-- CACHE_FORMAT, from store.py, begins what a watcher writes in `state`, so that another release's counts for nothing.

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Changes whenever Redis restarts or a replica is promoted: the two ways to lose the last writes.
local function instance()
  return string.match(redis.call('INFO', 'replication'), 'master_replid:(%w+)')
end

local function is_rebuilt(state)
  return redis.call('HGET', state, 'rebuilt') == CACHE_FORMAT .. instance()
end

local function is_watched(state)
  local term, watched_until = unpack(redis.call('HMGET', state, 'term', 'watched_until'))
  return string.sub(term or '', 1, #CACHE_FORMAT) == CACHE_FORMAT and (tonumber(watched_until) or 0) > now_ms()
end

-- The fence for the active watcher's writes.
local function in_epoch(state, token)
  return redis.call('HGET', state, 'term') == CACHE_FORMAT .. token .. instance()
end

-- The fence for a pass's writes.
local function holds_lock(entries, state, name, token)
  local entry = cjson.decode(redis.call('HGET', entries, name) or '{}')
  return entry.token == token and entry.expires > now_ms() and is_rebuilt(state)
end

