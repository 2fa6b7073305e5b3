-- Lists keys as clients know them. ARGV is "keys" and a pattern, or "scan", a
-- cursor, a count and whether only strings are wanted. The proxy applies the
-- pattern to the result.
local call, names = redis.call, {}

-- A key that is about to lose its string could slip past a scan, so a scan
-- skips a field only where both copies last.
local function expand(h, atomic)
  local before, after, both = around(h)
  local fields = before and redis.pcall('HKEYS', h) or {}
  for _, f in ipairs(fields) do
    local k = before .. f .. after
    if legacy(k) and not ((both or atomic) and call('EXISTS', k) == 1) then names[#names + 1] = k end
  end
  return before
end

if ARGV[1] == 'keys' then
  for _, k in ipairs(call('KEYS', ARGV[2])) do
    if not around(k) then names[#names + 1] = k end
  end
  local seen = {}
  for _, glob in ipairs(globs) do
    for _, h in ipairs(call('KEYS', glob)) do
      if not seen[h] then seen[h] = expand(h, true) end
    end
  end
  return names
end

local page = call('SCAN', ARGV[2], 'COUNT', ARGV[3])
for _, k in ipairs(page[2]) do
  if not expand(k) and (ARGV[4] == '0' or call('TYPE', k).ok == 'string') then names[#names + 1] = k end
end
return {page[1], names}
