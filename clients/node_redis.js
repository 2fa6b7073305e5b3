import assert from "node:assert/strict";
import { test } from "node:test";
import { createClient, WatchError } from "redis";
import { checkSpanning, each, keys, url } from "./common.js";

// With no listener for "error", any fault in the handshake ends the process.
async function connect(t) {
  const client = await createClient({ url }).connect();
  t.after(() => client.destroy());
  await client.flushAll();
  return client;
}

test("strings, across shards", async (t) => {
  const r = await connect(t);
  assert.match(await r.info(), /^redis_version:.*\r$/m);
  await r.mSet(keys.map((key) => [key, key]));
  assert.deepEqual(await r.mGet([...keys, "absent"]), [...keys, null]);
  await r.set(keys[0], "brief", { expiration: { type: "EX", value: 1000 } });
  assert.ok((await r.ttl(keys[0])) > 900);
  await assert.rejects(r.incr(keys[1]), /ERR value is not an integer/);
  const listed = [];
  for await (const page of r.scanIterator({ MATCH: "user:*", COUNT: 7 })) listed.push(...page);
  assert.deepEqual(new Set(listed), new Set(keys));
  assert.equal(await r.del(keys), keys.length);
  assert.equal(await r.get(keys[0]), null);
});

test("typed replies, and commands of one tick", async (t) => {
  const r = await connect(t);
  await r.hSet("cart", { a: 1 });
  assert.deepEqual({ ...(await r.hGetAll("cart")) }, { a: "1" });
  await r.zAdd("ranks", { value: "a", score: 1.5 });
  assert.deepEqual(await r.zRangeWithScores("ranks", 0, -1), [{ value: "a", score: 1.5 }]);
  await Promise.all(keys.map((key) => r.sAdd(`set:${key}`, key)));
  assert.deepEqual(new Set(await r.sUnion(keys.map((key) => `set:${key}`))), new Set(keys));
  const replies = await Promise.all(keys.flatMap((key) => [r.set(key, 1), r.incr(key), r.get(key)]));
  assert.deepEqual(replies, each(["OK", 2, "2"]).flat());
});

test("transactions", async (t) => {
  const [r, other] = [await connect(t), await connect(t)];
  await checkSpanning(keys.reduce((multi, key) => multi.incr(key), r.multi()).exec(), r);
  assert.deepEqual(await r.multi().set(keys[0], 1).incr(keys[0]).exec(), ["OK", 2]);
  await r.watch(keys[0]);
  await other.incr(keys[0]);
  await assert.rejects(r.multi().del(keys[0]).exec(), WatchError);
  assert.equal(await r.get(keys[0]), "3");
});

test("a loaded script runs on every shard", async (t) => {
  const r = await connect(t);
  const sha = await r.scriptLoad("return redis.call('INCRBY', KEYS[1], ARGV[1])");
  assert.deepEqual(await Promise.all(keys.map((key) => r.evalSha(sha, { keys: [key], arguments: ["2"] }))), each(2));
});

test("pub/sub and blocking", async (t) => {
  const [r, sub, waiter] = [await connect(t), await connect(t), await connect(t)];
  let deliver;
  const message = new Promise((resolve) => (deliver = resolve));
  await sub.subscribe("news", deliver);
  assert.equal(await r.publish("news", "hello"), 1);
  assert.equal(await message, "hello");
  await sub.unsubscribe("news");
  assert.equal(await sub.get("absent"), null);
  const popped = waiter.blPop("user:1:inbox", 0);
  await r.rPush("user:1:inbox", "hello");
  assert.deepEqual(await popped, { key: "user:1:inbox", element: "hello" });
});
