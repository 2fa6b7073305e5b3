-- Stands in for the redis table in a client's script. Only the legacy keys that
-- a script declares are brought under their own names, so any other would seem
-- to be missing. ruled says that some database has a rule, and folding that this one has.
local declared = {}
for _, k in ipairs(KEYS) do declared[k] = true end

local function hidden(name)
  if type(name) ~= 'string' and type(name) ~= 'number' then return false end
  name = tostring(name)
  if legacy(name) then return not declared[name] end
  return reserved(name) or around(name) ~= nil
end

local function refusal(...)
  local args = {...}
  local name = string.lower(tostring(args[1]))
  if name == 'swapdb' or name == 'migrate' or name == 'slowlog' or name == 'cluster' or name == 'latency' then
    return 'ERR hashfold does not let a script call ' .. name
  end
  local leaves = name == 'select' or name == 'move' or name == 'copy' and #args > 4
  if ruled and leaves or folding and (name == 'keys' or name == 'scan' or name == 'randomkey') then
    return 'ERR a script cannot call ' .. name .. ' while a rule folds keys'
  end
  local sorting, suspect = folding and (name == 'sort' or name == 'sort_ro'), false
  for i = 2, #args do
    if sorting and i > 2 and string.find(tostring(args[i]), '*', 1, true) then
      return 'ERR a script cannot use SORT patterns while a rule folds keys'
    end
    suspect = suspect or hidden(args[i])
  end
  if not suspect then return end
  for _, k in ipairs(real.pcall('COMMAND', 'GETKEYS', ...)) do
    if hidden(k) then
      local why = reserved(k) and 'which hashfold keeps for itself' or 'which a rule folds: pass legacy keys in KEYS'
      return 'ERR the script uses ' .. string.gsub(k, '%c', '?') .. ', ' .. why
    end
  end
end

return setmetatable({
  call = function(...)
    local why = refusal(...)
    if why then error(real.REDIS_VERSION and {err = why} or why) end
    return real.call(...)
  end,
  pcall = function(...)
    local why = refusal(...)
    if why then return {err = why} end
    return real.pcall(...)
  end,
}, {__index = real, __metatable = false})
