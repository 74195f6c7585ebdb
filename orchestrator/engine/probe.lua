-- Changes nothing, but fails wherever our other scripts would: it has keys in two slots of a Redis Cluster, and
-- a write that a full or read-only Redis refuses. Neither key ever exists.

redis.call('SET', KEYS[1], now_ms() .. instance(), 'XX')
return 1
