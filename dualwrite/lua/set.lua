-- SET and MSET where writes go to the field alone. KEYS has the keys, then their
-- hashes. ARGV has whether hashes may have an expiry, then fields and values.
local K, A, call, try, unheld = KEYS, ARGV, redis.call, redis.pcall
local n = #K / 2
for i = 1, n do
  local h, f = K[n + i], A[2 * i]
  local added = try('HSET', h, f, A[2 * i + 1])
  if added ~= 0 or A[1] == '1' then
    -- This tells those who watch a missing key, and fails if memory is full.
    call('SET', K[i], '')
    if type(added) == 'table' or call('PTTL', h) >= 0 then
      try('HDEL', h, f)
      unheld = {i, unheld}
    end
  end
end
for i = 1, n, 4000 do call('DEL', unpack(K, i, math.min(i + 3999, n))) end
-- The latest value of a key comes first.
while unheld do
  call('SET', K[unheld[1]], A[2 * unheld[1] + 1], 'NX')
  unheld = unheld[2]
end
