-- On the target: returns the ticket of each key, making those that are missing.
-- KEYS[1] holds the tickets. ARGV is a fresh ticket, then the keys.

-- A script that has written is never refused for memory.
redis.call('HDEL', KEYS[1], KEYS[1])

local held = redis.call('HMGET', KEYS[1], unpack(ARGV, 2))
local fresh, n = {}, 0
for i = 1, #held do
  if not held[i] then
    held[i] = ARGV[1]
    fresh[n + 1], fresh[n + 2] = ARGV[i + 1], ARGV[1]
    n = n + 2
  end
end
if n > 32 then
  -- A long value turns the hash from a list, searched in order, into a table.
  redis.call('HSET', KEYS[1], KEYS[1], string.rep('-', 256), unpack(fresh))
  redis.call('HDEL', KEYS[1], KEYS[1])
elseif n > 0 then
  redis.call('HSET', KEYS[1], unpack(fresh))
end
return table.concat(held)
