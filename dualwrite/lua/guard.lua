-- Stands in for the redis table in a client's script, and refuses the keys that
-- the script would not find where it runs. guard.go sets what it reads.
local declared, families = {}
for _, k in ipairs(KEYS) do declared[k] = true end

-- Routing keeps the keys of a family together.
local function family(name)
  for _, pin in ipairs(pins) do
    if string.sub(name, 1, #pin) == pin then return 'p' .. pin end
  end
  return 't' .. (tag and match(name, tag) or name)
end

local function near(name)
  if reach ~= 'kin' then return reach == 'all' end
  if not families then
    families = {}
    for k in pairs(declared) do
      if not (parted and legacy(k)) then families[family(k)] = true end
    end
  end
  return families[family(name)]
end

-- covers says whether every name that starts with prefix is near.
local function covers(prefix)
  for _, pin in ipairs(pins) do
    if reach == 'kin' and #pin > #prefix and string.sub(pin, 1, #prefix) == prefix then return false end
  end
  return near(prefix) and (reach == 'all' or family(prefix) ~= 't' .. prefix)
end

local function objection(k)
  if declared[k] then return elseif reserved(k) then return 'hashfold keeps for itself' end
  if legacy(k) or around(k) then return 'a rule folds: pass legacy keys in KEYS' end
  if near(k) then return elseif reach == 'declared' then return 'may be moving: pass it in KEYS' end
  return 'may be on another shard: pass it in KEYS, or give it the {tag} or --pin prefix of a key there'
end

local function among(list, name) return string.find(list, ' ' .. name .. ' ', 1, true) end

local function refusal(name, key, ...)
  if not among(several, name) and (key == nil or not objection(tostring(key))) then return end
  local args, sorts = {key, ...}, name == 'sort' or name == 'sort_ro'
  local leaves = name == 'select' or name == 'move' or name == 'flushall' or name == 'copy' and #args > 3
  if among(banned, name) or leaves and (confined or reach == 'declared') then
    return 'ERR hashfold does not let a script call ' .. name .. ' here'
  end
  local lists, within = among(listing, name), reach == 'all'
  for i, arg in ipairs(args) do
    local fixed = match(tostring(arg), '^([^*]*)%*')
    if fixed and sorts and i > 1 and (folding or not covers(fixed)) then
      return 'ERR a script cannot use a SORT pattern that could name folded keys, or keys on another shard'
    end
    within = within or fixed and covers(match(fixed, '^[^?[\\]*'))
  end
  if lists and (folding and name ~= 'dbsize' or not within) then
    return 'ERR a script cannot call ' .. name .. ' on folded keys, or on several shards'
  end
  for _, k in ipairs(key ~= nil and real.pcall('COMMAND', 'GETKEYS', name, key, ...) or {}) do
    local why = name ~= 'spublish' and objection(k)
    if why then return 'ERR the script uses ' .. string.gsub(k, '%c', '?') .. ', which ' .. why end
  end
end

local function visible(names)
  local kept = {}
  for _, k in ipairs(names) do
    if not reserved(k) then kept[#kept + 1] = k end
  end
  return kept
end

-- shown takes hashfold's own keys out of a reply.
local function shown(name, reply)
  if type(reply) == 'table' and reply.err then return reply end
  if name == 'keys' then return visible(reply) end
  if name == 'scan' then return {reply[1], visible(reply[2])} end
  if name == 'dbsize' then
    for k in string.gmatch(lasting, '%S+') do
      if real.pcall('EXISTS', k) == 1 then reply = reply - 1 end
    end
  elseif name == 'randomkey' then
    for _ = 1, 200 do
      if not (reply and reserved(reply)) then return reply end
      reply = real.call('RANDOMKEY')
    end
    return real.call('GET', match(lasting, '%S+') .. ':none')
  end
  return reply
end

local function lower(name) return match(string.lower(tostring(name)), '^%Z*') end

return setmetatable({
  call = function(...)
    local name = lower((...))
    local why = refusal(name, select(2, ...))
    if why then error(real.REDIS_VERSION and {err = why} or why) end
    return shown(name, real.call(...))
  end,
  pcall = function(...)
    local name = lower((...))
    local why = refusal(name, select(2, ...))
    if why then return {err = why} end
    return shown(name, real.pcall(...))
  end,
}, {__index = real, __metatable = false})
