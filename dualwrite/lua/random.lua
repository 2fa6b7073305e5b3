-- Returns the number of keys and one of them, as clients know it.
for _ = 1, 200 do
  local k = redis.call('RANDOMKEY')
  if not k then break end
  local before, after = around(k)
  if before then
    local f = redis.pcall('HRANDFIELD', k)
    k = type(f) == 'string' and legacy(before .. f .. after) and before .. f .. after
  end
  if k and not reserved(k) then return {redis.call('DBSIZE'), k} end
end
return {0, ''}
