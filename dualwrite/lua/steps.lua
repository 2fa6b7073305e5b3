-- The steps that go around a client's command, so that it finds each legacy key
-- under its own name. mark is a scratch name that links a step to its pair.
local steps = {}

local function differs(own, v) return v and type(own) == 'string' and own ~= v end

-- Around a write. The value is moved, not copied, so no failure can leave an
-- old field behind, and a deletion never has to be inferred.
function steps.bring(p, k, h, f, mark)
  local own, v = unfold(p, k, h, f)
  if type(own) == 'string' and sub(p, 1, 1) == 'f' then call('COPY', k, mark) end
  return differs(own, v)
end

-- A string that was there before may be watched, so it stays unless it changed.
function steps.settle(p, k, h, f, mark)
  local before = call('GET', mark)
  local same = before and before == try('GET', k) and call('PTTL', mark) == call('PTTL', k)
  if before then call('DEL', mark) end
  if sub(p, 1, 1) ~= 's' then fold(p, k, h, f, same) end
end

-- Around a read, which leaves the field alone.
function steps.lend(p, k, h, f, mark)
  local own, v = copy(p, k, h, f)
  if v and not own then call('SET', mark, '') end
  return differs(own, v)
end

function steps.recall(p, k, h, f, mark)
  if call('DEL', mark) == 1 then call('DEL', k) end
end

-- Around WATCH. Every write touches the string if there is one, or makes one.
function steps.watch(p, k, h, f)
  return differs(copy(p, k, h, f))
end

-- KEYS has a key, a hash and a mark for each legacy key, then a name that does
-- not exist. ARGV has a policy and a field for each, from position 3. run
-- returns how many had unequal copies.
local function run(step)
  local unequal = 0
  call('DEL', KEYS[#KEYS])
  for i = 1, (#KEYS - 1) / 3 do
    if steps[step](ARGV[2 * i + 1], KEYS[3 * i - 2], KEYS[3 * i - 1], ARGV[2 * i + 2], KEYS[3 * i]) then
      unequal = unequal + 1
    end
  end
  return unequal
end
