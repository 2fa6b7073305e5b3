-- On the target: restores each key whose ticket is unchanged, and spends the
-- ticket. KEYS[1] holds the tickets, and the rest are the keys. ARGV has a
-- ticket, an expiry and a payload for each. Returns the positions, from 0, of
-- the keys that the target still lacks.
local held = redis.call('HMGET', KEYS[1], unpack(KEYS, 2))
local spent = { KEYS[1] }
for i = 1, #held do
  if held[i] == ARGV[3 * i - 2] then
    spent[#spent + 1] = KEYS[i + 1]
  end
end
-- Deleting comes first: a script that has written is never refused for memory.
redis.call('HDEL', KEYS[1], unpack(spent))

local lacking = {}
for i = 1, #held do
  local key = KEYS[i + 1]
  if held[i] == ARGV[3 * i - 2] then
    local reply = redis.pcall('RESTORE', key, ARGV[3 * i - 1], ARGV[3 * i], 'ABSTTL')
    if reply.err and not string.find(reply.err, 'BUSYKEY', 1, true) then
      return reply
    end
  elseif redis.call('EXISTS', key) == 0 then
    lacking[#lacking + 1] = i - 1
  end
end
return lacking
