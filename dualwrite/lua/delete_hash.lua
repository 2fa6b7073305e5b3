-- Deletes hash KEYS[1] with command ARGV[1], and the strings that mirror its fields.
local h = KEYS[1]
local key = keys_of(h)
for _, f in ipairs(redis.pcall('HKEYS', h)) do
  local k = key(f)
  if k and redis.call('TYPE', k).ok == 'string' then redis.call('DEL', k) end
end
return redis.call(ARGV[1], h)
