-- SET and MSET where writes go to the field alone. KEYS has a key and a hash
-- for each; ARGV has whether hashes may have an expiry, then fields and values.
local call, drop, n = redis.call, {}, 0
for i = 1, #KEYS, 2 do
  local k, h, f, v = KEYS[i], KEYS[i + 1], ARGV[i + 1], ARGV[i + 2]
  local added = redis.pcall('HSET', h, f, v)
  local held = added == 0 and ARGV[1] == '0'
  if not held then
    held = type(added) == 'number' and call('PTTL', h) < 0
    -- Even if it is dropped below, this tells those who watch a missing key.
    call('SET', k, held and '' or v)
  end
  if held then n = n + 1 drop[n] = k else redis.pcall('HDEL', h, f) end
end
for i = 1, n, 4000 do call('DEL', unpack(drop, i, math.min(i + 3999, n))) end
