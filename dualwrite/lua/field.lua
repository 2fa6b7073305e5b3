-- A hash command on named fields, which must see and keep up their legacy keys.
-- KEYS: the hash, a scratch name, then each field's legacy key, or the hash if it
-- has none. ARGV: the policy, the command's effect, the fields, the command's
-- name and its arguments after the key. The effect is one of read, shrink,
-- update, replace and count.
local h, scratch, p, effect, n = KEYS[1], KEYS[2], ARGV[1], ARGV[2], #KEYS - 2
local function run(name) return try(ARGV[n + 3], name, unpack(ARGV, n + 4)) end
if type(try('HLEN', h)) == 'table' then return run(h) end

local was, named, shadowed = {}, {}, false
for i = 1, n do
  local k, f = KEYS[i + 2], ARGV[i + 2]
  local own, v = k ~= h and try('GET', k), field(h, f)
  if type(own) == 'table' then
    return {err = 'WRONGTYPE the legacy key of field ' .. string.gsub(f, '%c', '?') .. ' is not a string'}
  end
  local w = {k = k, f = f, own = own, stored = v, v = v, at = v and field_expiry(p, h, f)}
  if own and (not v or own ~= v and sub(p, 2, 2) == 's') then
    w.v, w.shadow, shadowed = own, true, true
    w.at = sub(p, 3) == 'n' and -1 or call('PEXPIRETIME', k)
  end
  if not named[f] then named[f], was[#was + 1] = true, w end
end

-- The farthest expiry that a field can have stands in for any beyond it.
local function place(name, w)
  call('HSET', name, w.f, w.v)
  if w.at > 0 and try('HPEXPIREAT', name, w.at, 'FIELDS', 1, w.f).err then
    w.at, w.far = 2^46 - 1, true
    call('HPEXPIREAT', name, w.at, 'FIELDS', 1, w.f)
  end
end

if effect == 'read' then
  if not shadowed then return run(h) end
  -- A copy serves, since writing to the hash would abort those who watch it.
  call('DEL', scratch)
  for _, w in ipairs(was) do
    if w.v then place(scratch, w) end
  end
  local reply = run(scratch)
  call('DEL', scratch)
  return reply
end

if effect == 'shrink' then call('DEL', scratch) else call('SETRANGE', scratch, 0, '') end
for _, w in ipairs(was) do
  if w.shadow then place(h, w) end
end
local reply = run(h)
local failed = type(reply) == 'table' and reply.err
if effect == 'count' and not failed then reply = field(h, ARGV[3]) end
local replaced = effect == 'replace' and not failed

for _, w in ipairs(was) do
  local k, f = w.k, w.f
  local v = field(h, f)
  local at = v and field_expiry(p, h, f)
  if k == h then
    -- It has no legacy key.
  elseif not replaced and v == w.v and at == w.at then
    if w.shadow and not w.stored then call('HDEL', h, f) end
  elseif not v then
    call('DEL', k)
  elseif w.far and at == w.at or sub(p, 3) == 'n' and not replaced and call('PTTL', k) >= 0 then
    call('SET', k, v, 'KEEPTTL')
    if not (w.stored and call('PTTL', h) >= 0) then call('HDEL', h, f) end
  elseif sub(p, 1, 1) == 'f' then
    -- The SET tells those who watch a missing key.
    call('SET', k, '')
    call('DEL', k)
  else
    put(k, v, field_end(p, h, f))
  end
end
return reply
