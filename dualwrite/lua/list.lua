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

-- Under --adopt, a key of another type may have a hash's name.
local function is_hash(k) return around(k) and call('TYPE', k).ok == 'hash' end

-- A key that is about to lose its string could slip past a scan, so a scan
-- skips a field only where both copies last.
local function expand(h)
  local before, _, both = around(h)
  if not (wanted(before) or sub(start, 1, #before) == before) then return end
  local key = keys_of(h)
  for _, f in ipairs(call('HKEYS', h)) do
    local k = key(f)
    if k and wanted(k) and not (both and call('EXISTS', k) == 1) then list(k) end
  end
end

if ARGV[1] == 'keys' then
  for _, k in ipairs(call('KEYS', ARGV[2])) do
    if not is_hash(k) then list(k) end
  end
  local seen = {}
  for _, glob in ipairs(globs) do
    for _, h in ipairs(call('KEYS', glob)) do
      if not seen[h] and is_hash(h) then expand(h) end
      seen[h] = true
    end
  end
  return names
end

local page = call('SCAN', ARGV[3], 'COUNT', ARGV[4])
for _, k in ipairs(page[2]) do
  if is_hash(k) then
    expand(k)
  elseif wanted(k) and (ARGV[5] == '0' or call('TYPE', k).ok == 'string') then
    list(k)
  end
end
return {page[1], names}
