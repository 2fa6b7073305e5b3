-- Returns the number of keys and one of them, as clients know it.
for _ = 1, 200 do
  local k = redis.call('RANDOMKEY')
  if not k then break end
  if around(k) then
    local f = redis.pcall('HRANDFIELD', k)
    if type(f) ~= 'table' then k = f and keys_of(k)(f) end
  end
  if k and not reserved(k) then return {redis.call('DBSIZE'), k} end
end
return {0, ''}
