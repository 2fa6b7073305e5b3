import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import Redis from "ioredis";
import { checkSpanning, each, keys, url } from "./common.js";

async function connect(t) {
  const client = new Redis(url);
  t.after(() => client.disconnect());
  await once(client, "ready"); // after the handshake and INFO; rejects on an error
  await client.flushall();
  return client;
}

const values = (results) => results.map(([err, value]) => err ?? value);

test("strings, across shards", async (t) => {
  const r = await connect(t);
  await r.mset(keys.flatMap((key) => [key, key]));
  assert.deepEqual(await r.mget(...keys, "absent"), [...keys, null]);
  await r.set(keys[0], Buffer.from([0, 255]), "EX", 1000);
  assert.deepEqual(await r.getBuffer(keys[0]), Buffer.from([0, 255]));
  assert.ok((await r.ttl(keys[0])) > 900);
  await assert.rejects(r.incr(keys[1]), /ERR value is not an integer/);
  const listed = (await r.scanStream({ match: "user:*", count: 7 }).toArray()).flat();
  assert.deepEqual(new Set(listed), new Set(keys));
  assert.equal(await r.del(keys), keys.length);
  assert.equal(await r.quit(), "OK");
});

test("hashes and pipelines", async (t) => {
  const r = await connect(t);
  await r.hset("cart", { a: 1 });
  assert.deepEqual({ ...(await r.hgetall("cart")) }, { a: "1" });
  const results = await r.pipeline(keys.flatMap((key) => [["set", key, 1], ["incr", key], ["get", key]])).exec();
  assert.deepEqual(values(results), each(["OK", 2, "2"]).flat());
});

test("transactions", async (t) => {
  const [r, other] = [await connect(t), await connect(t)];
  await checkSpanning(r.multi(keys.map((key) => ["incr", key])).exec().then(values), r);
  assert.deepEqual(values(await r.multi().set(keys[0], 1).incr(keys[0]).exec()), ["OK", 2]);
  await r.watch(keys[0]);
  await other.incr(keys[0]);
  assert.equal(await r.multi().del(keys[0]).exec(), null);
  assert.equal(await r.get(keys[0]), "3");
});

test("a script that was sent once runs on every shard", async (t) => {
  const r = await connect(t);
  r.defineCommand("add", { numberOfKeys: 1, lua: "return redis.call('INCRBY', KEYS[1], ARGV[1])" });
  // A pipeline sends EVAL and then EVALSHA, and cannot recover from NOSCRIPT.
  assert.deepEqual(values(await r.pipeline(keys.map((key) => ["add", key, 2])).exec()), each(2));
  assert.deepEqual(await Promise.all(keys.map((key) => r.add(key, 3))), each(5));
});

test("pub/sub and blocking", async (t) => {
  const [r, sub, waiter] = [await connect(t), await connect(t), await connect(t)];
  await sub.subscribe("news");
  const message = once(sub, "message");
  assert.equal(await r.publish("news", "hello"), 1);
  assert.deepEqual(await message, ["news", "hello"]);
  const popped = waiter.blpop("user:1:inbox", 0);
  await r.rpush("user:1:inbox", "hello");
  assert.deepEqual(await popped, ["user:1:inbox", "hello"]);
});
