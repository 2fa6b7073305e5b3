-- On the target: gives a finished copy the key's name, if the ticket is
-- unchanged. KEYS are the tickets, the copy and the key. ARGV is the ticket, the
-- expiry (0 for none), the command that measures the value, and its length.
local tickets, copy, key = KEYS[1], KEYS[2], KEYS[3]
if redis.call('EXISTS', key) == 1 then
  return 'held'
end
if redis.call('HGET', tickets, key) ~= ARGV[1] then
  return 'void'
end
redis.call('HDEL', tickets, key, copy)
if redis.call(ARGV[3], copy) ~= tonumber(ARGV[4]) then
  redis.call('UNLINK', copy)
  return 'short'
end
redis.call('RENAME', copy, key)
if ARGV[2] == '0' then
  redis.call('PERSIST', key)
else
  redis.call('PEXPIREAT', key, ARGV[2])
end
return 'held'
