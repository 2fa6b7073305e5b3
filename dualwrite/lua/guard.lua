-- Stands in for the redis table in a client's script. Only the legacy keys that
-- a script declares are brought under their own names, so any other would seem
-- to be missing.
local declared
local function hidden(name)
  if type(name) ~= 'string' and type(name) ~= 'number' then return false end
  name = tostring(name)
  if legacy(name) then return not declared[name] end
  return around(name) ~= nil
end

declared = {}
for _, k in ipairs(KEYS) do declared[k] = true end

local listing = {keys = true, scan = true, randomkey = true}
local function refusal(...)
  local args = {...}
  local name = string.lower(tostring(args[1]))
  if listing[name] then
    return 'ERR a script cannot list keys while a rule folds them'
  end
  local sorting, suspect = name == 'sort' or name == 'sort_ro', false
  for i = 2, #args do
    if sorting and i > 2 and string.find(tostring(args[i]), '*', 1, true) then
      return 'ERR a script cannot use SORT patterns while a rule folds keys'
    end
    suspect = suspect or hidden(args[i])
  end
  if not suspect then return end
  for _, k in ipairs(real.pcall('COMMAND', 'GETKEYS', ...)) do
    if hidden(k) then
      return 'ERR the script uses ' .. string.gsub(k, '%c', '?') .. ', which a rule folds: pass legacy keys in KEYS'
    end
  end
end

return setmetatable({
  call = function(...)
    local why = refusal(...)
    if why then error({err = why}) end
    return real.call(...)
  end,
  pcall = function(...)
    local why = refusal(...)
    if why then return {err = why} end
    return real.pcall(...)
  end,
}, {__index = real})
