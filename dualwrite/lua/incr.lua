-- The INCR family. KEYS: the key, its hash, a name that does not exist. ARGV:
-- the policy, the field, the amount. Lua's numbers are doubles, so a large
-- result is returned as text.
local k, h, p, f, by = KEYS[1], KEYS[2], ARGV[1], ARGV[2], ARGV[3]
local own, v, to = try('GET', k), field(h, f), sub(p, 1, 1)
local function exact(n) return type(n) == 'number' and n < 2^53 and n > -2^53 end

if v and (to == 'f' and not own or to == 'b' and own == v) then
  local n = try('HINCRBY', h, f, by)
  if type(n) == 'number' then
    if own then call('INCRBY', k, by) end
    return exact(n) and n or field(h, f)
  end
end

-- This writes nothing, but is refused if memory is full.
call('SETRANGE', KEYS[3], 0, '')
copy(p, k, h, f)
local n = try('INCRBY', k, by)
if type(n) == 'table' then
  if v and not own then call('DEL', k) end
  return n
end
if not exact(n) then n = call('GET', k) end
if v then call('HDEL', h, f) end
if to ~= 's' then fold(p, k, h, f) end
return n
