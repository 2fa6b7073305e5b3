-- Deletes hash KEYS[1] with command ARGV[1], and the strings that mirror its fields.
local h = KEYS[1]
local before, after = around(h)
for _, f in ipairs(redis.pcall('HKEYS', h)) do
  local k = before .. f .. after
  if legacy(k) and redis.call('TYPE', k).ok == 'string' then redis.call('DEL', k) end
end
return redis.call(ARGV[1], h)
