-- Mapping.Join, for the scripts that meet fields which the proxy never saw.
local crcs

local function crc32(text)
  local band, bxor, rshift = bit.band, bit.bxor, bit.rshift
  if not crcs then
    crcs = {}
    for byte = 0, 255 do
      local c = byte
      for _ = 1, 8 do c = bxor(rshift(c, 1), band(c, 1) * 0xedb88320) end
      crcs[byte] = c
    end
  end
  local c = -1
  for i = 1, #text do c = bxor(rshift(c, 8), crcs[band(bxor(c, string.byte(text, i)), 255)]) end
  return bit.bnot(c) % 2^32
end

-- keys_of returns a function that gives the legacy key of a field of h, if it has
-- one. A field may also spell a key of another rule, or of another bucket.
local function keys_of(h)
  local before, after, _, rule, bucket, buckets = around(h)
  return function(f)
    local k = before .. f .. after
    return legacy(k) == rule and (not bucket or crc32(f) % buckets == bucket) and k
  end
end
