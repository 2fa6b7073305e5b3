-- Lists keys as clients know them. ARGV is "keys" and a pattern, or "scan", a
-- pattern, a cursor, a count and whether only strings are wanted. The proxy
-- applies the pattern to the result; here its literal start spares most of the work.
local call, names, sub = redis.call, {}, string.sub
local start = match(ARGV[2], '^[^*?[\\]*')
local function wanted(k) return sub(k, 1, #start) == start end

local listed = {}
local function list(k)
  if not listed[k] then listed[k], names[#names + 1] = true, k end
end

-- A key that is about to lose its string could slip past a scan, so a scan
-- skips a field only where both copies last.
local function expand(h)
  local before, after, both = around(h)
  local fields = before and (wanted(before) or sub(start, 1, #before) == before) and redis.pcall('HKEYS', h) or {}
  for _, f in ipairs(fields) do
    local k = before .. f .. after
    if wanted(k) and legacy(k) and not (both and call('EXISTS', k) == 1) then list(k) end
  end
  return before
end

if ARGV[1] == 'keys' then
  for _, k in ipairs(call('KEYS', ARGV[2])) do
    if not around(k) then list(k) end
  end
  local seen = {}
  for _, glob in ipairs(globs) do
    for _, h in ipairs(call('KEYS', glob)) do
      if not seen[h] then seen[h] = expand(h) end
    end
  end
  return names
end

local page = call('SCAN', ARGV[3], 'COUNT', ARGV[4])
for _, k in ipairs(page[2]) do
  if not expand(k) and wanted(k) and (ARGV[5] == '0' or call('TYPE', k).ok == 'string') then list(k) end
end
return {page[1], names}
