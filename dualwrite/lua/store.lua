-- How a legacy key k is kept as field f of hash h. Every function takes the
-- rule's policy p, three letters:
--   1  writes go to: b both, f the field, s the string
--   2  if the copies differ, believe: f the field, s the string
--   3  field expiry: n none, r only read it, w write it too
--
-- With memory full, Redis refuses a script's first write but no later one. A
-- script that must not be refused first deletes a name that does not exist.
local call, try, sub = redis.call, redis.pcall, string.sub

-- field returns f's value, or nil if it is missing or h is not a hash.
local function field(h, f)
  local v = try('HGET', h, f)
  if type(v) == 'string' then return v end
end

local function now()
  local t = call('TIME')
  return t[1] * 1000 + math.floor(t[2] / 1000)
end

-- field_expiry returns an existing field's expiry in Unix ms, or -1. In a
-- field's last millisecond Redis still gives its value, but calls it missing here.
local function field_expiry(p, h, f)
  if sub(p, 3) == 'n' then return -1 end
  local at = call('HPEXPIRETIME', h, 'FIELDS', 1, f)[1]
  return at == -2 and now() or at
end

-- key_expiry returns a key's expiry in Unix ms, or a negative number.
local function key_expiry(p, k)
  if sub(p, 3) ~= 'n' then return call('PEXPIRETIME', k) end
  local left = call('PTTL', k)
  return left < 0 and left or now() + left
end

-- field_end is field_expiry, unless an adopted hash takes the field with it sooner.
local function field_end(p, h, f)
  local at, whole = field_expiry(p, h, f), key_expiry(p, h)
  return whole > 0 and (at < 0 or whole < at) and whole or at
end

local function put(k, v, at)
  if at > 0 then call('SET', k, v, 'PXAT', at) else call('SET', k, v) end
end

-- copy makes sure that the value is under its own name. It returns what was
-- there before (false, a string, or a table for any other type) and the field.
local function copy(p, k, h, f)
  local own, v = try('GET', k), field(h, f)
  if v and (not own or sub(p, 2, 2) == 'f' and type(own) == 'string' and own ~= v) then
    put(k, v, field_end(p, h, f))
  end
  return own, v
end

-- unfold moves the value to its own name, and returns what copy does.
local function unfold(p, k, h, f)
  local own, v = copy(p, k, h, f)
  if v and type(own) ~= 'table' then call('HDEL', h, f) end
  return own, v
end

-- obstacle says why the string under k cannot be a field, if an expiry is in
-- the way: 'expiry' for its own, or 'hash'. It also returns k's expiry.
local function obstacle(p, k, h)
  local expiry = sub(p, 3) == 'w'
  local at = call(expiry and 'PEXPIRETIME' or 'PTTL', k)
  if at ~= -1 and not (expiry and at < 2^46 - 1) then return 'expiry', at end
  if call('PTTL', h) >= 0 then return 'hash', at end
  return nil, at
end

-- fold writes what is under k to its field. If writes go to the field alone,
-- it then deletes k, unless keep is set. It never deletes a field. It returns
-- 'folded', or why not: 'absent', 'type', 'expiry' or 'hash'.
local function fold(p, k, h, f, keep)
  local v = try('GET', k)
  if not v then return 'absent' elseif type(v) ~= 'string' then return 'type' end
  local why, at = obstacle(p, k, h)
  if why then return why end
  local r = try('HSET', h, f, v)
  if type(r) == 'table' then
    if string.find(r.err, 'WRONGTYPE') then return 'hash' end
    error(r)
  end
  if at > 0 then call('HPEXPIREAT', h, at, 'FIELDS', 1, f) end
  if sub(p, 1, 1) == 'f' and not keep then call('DEL', k) end
  return 'folded'
end
