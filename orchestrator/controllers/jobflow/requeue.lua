-- A token bucket, kept as the time at which it will be full again. Takes a token, and returns the wait for it in ms.
--
-- KEYS[1] full_at
-- ARGV    milliseconds per token, tokens in a full bucket

local interval, burst, now = tonumber(ARGV[1]), tonumber(ARGV[2]), now_ms()
local full_at = math.max(tonumber(redis.call('GET', KEYS[1])) or 0, now) + interval
redis.call('SET', KEYS[1], full_at, 'PX', full_at - now)
return math.max(0, full_at - now - interval * burst)
