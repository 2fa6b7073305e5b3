-- On the target: adds one piece to the partial copy of a big key, if the key's
-- ticket and the copy's cursor are unchanged. Returns the cursor, or nil if the
-- ticket is void. KEYS are the tickets, the copy and the key. ARGV is the ticket,
-- the copy's stamp, the old and new cursors, then commands, each after its length.
local tickets, copy, key = KEYS[1], KEYS[2], KEYS[3]
local stamp, from, to = ARGV[2], ARGV[3], ARGV[4]
if redis.call('HGET', tickets, key) ~= ARGV[1] then
  return false
end

local cursor = '0'
local kept = redis.call('HGET', tickets, copy)
if kept and string.sub(kept, 1, #stamp) == stamp then
  cursor = string.sub(kept, #stamp + 1)
end
if cursor ~= from or from == to then
  return cursor
end

-- Deleting comes first: a script that has written is never refused for memory.
redis.call('HDEL', tickets, copy)
if from == '0' then
  redis.call('UNLINK', copy)
end
local i = 5
while i <= #ARGV do
  local n = tonumber(ARGV[i])
  redis.call(ARGV[i + 1], copy, unpack(ARGV, i + 2, i + n))
  i = i + n + 1
end
-- The expiry clears up after a copy that nobody finishes.
redis.call('EXPIRE', copy, 3600)
redis.call('HSET', tickets, copy, stamp .. to)
return to
