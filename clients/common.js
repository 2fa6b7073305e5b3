// What the Node.js scripts share. clients_test.go starts the server.
import assert from "node:assert/strict";

export const url = process.env.REDIS_URL;
assert.ok(url, "REDIS_URL is not set: use `make test-clients`");

// These lie on every shard.
export const keys = Array.from({ length: 30 }, (_, i) => `user:${i}:name`);

export const each = (value) => keys.map(() => value);

// checkSpanning judges a transaction that increments every key.
export async function checkSpanning(exec, client) {
  if (process.env.SPANNING === "served") {
    assert.deepEqual(await exec, each(1));
    return;
  }
  await assert.rejects(exec, (err) => /split.transactions/.test([err, ...(err.previousErrors ?? [])].join()));
  assert.equal(await client.exists(keys), 0);
}
