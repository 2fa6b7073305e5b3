-- Both steps and the command in one script, for servers that refuse MULTI while
-- memory is full. After the fields come the protocol, and the command.
local at = (#KEYS - 1) / 3 * 2 + 3
local command = {unpack(ARGV, at + 1)}
run(ARGV[1])
redis.setresp(tonumber(ARGV[at]))
local reply = try(unpack(command))
redis.setresp(2)
run(ARGV[2])
if type(reply) == 'number' and reply >= 2^53 then
  return {err = 'OOM the reply is too large to give exactly while memory is full'}
end
return reply
