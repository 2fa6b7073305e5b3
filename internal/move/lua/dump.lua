-- On the source: returns an expiry and a payload for each of KEYS, and stops
-- early once it has ARGV[1] bytes. The expiry is in Unix milliseconds, or 0 for
-- none, -1 if the key must be copied on its own, and -2 if it is gone.
-- ARGV[2] is 1 if the server has PEXPIRETIME.
local call, most = redis.call, tonumber(ARGV[1])

local function now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function expiry(key)
  if ARGV[2] == '1' then
    return call('PEXPIRETIME', key)
  end
  local left = call('PTTL', key)
  while left >= 0 do
    local before = now()
    left = call('PTTL', key)
    if left >= 0 and now() == before then
      return before + left
    end
  end
  return left
end

local out, bytes = {}, 0
for i = 1, #KEYS do
  local key, at, payload = KEYS[i], -1, ''
  local size = redis.pcall('MEMORY', 'USAGE', key)
  if type(size) ~= 'number' or size <= most then
    at = expiry(key)
    if at >= 2 ^ 53 then
      at = -1 -- a Lua number would round it
    elseif at ~= -2 then
      payload = call('DUMP', key)
      if not payload then
        at, payload = -2, ''
      elseif at == -1 then
        at = 0
      end
    end
  end
  out[2 * i - 1], out[2 * i] = at, payload
  bytes = bytes + math.max(#payload, at >= 0 and tonumber(size) or 0)
  if bytes >= most then
    break
  end
end
return out
