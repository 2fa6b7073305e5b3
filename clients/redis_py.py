"""redis-py with its default settings. clients_test.go starts the server."""

import os
import unittest

import redis

URL = os.environ["REDIS_URL"]
KEYS = [f"user:{i}:name" for i in range(30)]  # on every shard


class Resp2(unittest.TestCase):
    options = {}

    def setUp(self):
        self.r = self.connect()
        self.r.flushall()

    def connect(self, **options):
        client = redis.Redis.from_url(URL, **self.options, **options)
        self.addCleanup(client.close)
        return client

    def test_connection(self):
        r = self.connect(client_name="app", db=3)
        self.assertEqual(r.info()["loading"], 0)
        self.assertIn("redis_version", r.info("server"))
        self.assertIn("app", [c["name"] for c in r.client_list()])
        r.set(KEYS[0], "in 3")
        self.assertIsNone(self.r.get(KEYS[0]))
        self.assertEqual(r.get(KEYS[0]), b"in 3")

    def test_strings(self):
        self.assertEqual([self.r.incr("user:1:visits"), self.r.incr("user:1:visits", 4)], [1, 5])
        self.r.mset({key: key for key in KEYS})
        self.assertEqual(self.r.mget(KEYS + ["absent"]), [key.encode() for key in KEYS] + [None])
        self.assertIsNone(self.r.set(KEYS[0], "x", nx=True))
        self.r.set(KEYS[0], b"\x00\xff\r\n", ex=1000)
        self.assertEqual(self.r.get(KEYS[0]), b"\x00\xff\r\n")
        self.assertGreater(self.r.ttl(KEYS[0]), 900)
        with self.assertRaisesRegex(redis.ResponseError, "^value is not an integer"):
            self.r.incr(KEYS[1])
        self.assertEqual({key.decode() for key in self.r.scan_iter("user:*:name", count=7)}, set(KEYS))
        self.assertEqual(self.r.delete(*KEYS), len(KEYS))

    def test_other_types(self):
        self.r.hset("cart", mapping={"a": 1, "b": 2})
        self.assertEqual(self.r.hgetall("cart"), {b"a": b"1", b"b": b"2"})
        self.r.zadd("ranks", {"a": 1.5})
        self.assertEqual(self.r.zscore("ranks", "a"), 1.5)
        self.r.rpush("user:1:inbox", "hello")
        self.assertEqual(list(self.r.blpop("user:1:inbox", 10)), [b"user:1:inbox", b"hello"])

    def test_pipeline_without_transaction(self):
        pipe = self.r.pipeline(transaction=False)
        for key in KEYS:
            pipe.set(key, 1).incr(key).get(key)
        self.assertEqual(pipe.execute(), [True, 2, b"2"] * len(KEYS))

    def test_default_pipeline_is_a_transaction(self):
        pipe = self.r.pipeline()
        for key in KEYS:
            pipe.incr(key)
        if os.environ["SPANNING"] == "served":
            self.assertEqual(pipe.execute(), [1] * len(KEYS))
        else:
            with self.assertRaisesRegex(redis.ResponseError, "split.transactions"):
                pipe.execute()
            self.assertEqual(self.r.exists(*KEYS), 0)

    def test_watch(self):
        self.r.set(KEYS[0], 1)
        seen = []

        def double(pipe):
            seen.append(int(pipe.get(KEYS[0])))
            if len(seen) == 1:
                self.r.set(KEYS[0], 10)
            pipe.multi()
            pipe.set(KEYS[0], 2 * seen[-1])

        self.r.transaction(double, KEYS[0])
        self.assertEqual((seen, self.r.get(KEYS[0])), ([1, 10], b"20"))

    def test_scripts(self):
        self.r.script_flush()
        add = self.r.register_script("return redis.call('INCRBY', KEYS[1], ARGV[1])")
        self.assertEqual([add([key], [2]) for key in KEYS], [2] * len(KEYS))
        self.r.script_flush()
        for key in KEYS:
            pipe = self.r.pipeline()  # SCRIPT EXISTS and LOAD, then EVALSHA inside MULTI
            add([key], [3], client=pipe)
            self.assertEqual(pipe.get(key).execute(), [5, b"5"])

    def test_lock(self):
        with self.r.lock("user:1:lock", timeout=100) as lock:
            self.assertFalse(self.r.lock("user:1:lock").acquire(blocking=False))
            self.assertTrue(lock.extend(100))
        self.assertEqual(self.r.exists("user:1:lock"), 0)

    def test_pubsub(self):
        with self.r.pubsub() as sub:
            sub.psubscribe("news.*")
            self.assertEqual(sub.get_message(timeout=20)["type"], "psubscribe")
            for i in range(10):
                self.assertEqual(self.r.publish(f"news.{i}", i), 1)
                self.assertEqual(sub.get_message(timeout=20)["data"], b"%d" % i)
            sub.punsubscribe()
            self.assertEqual(sub.get_message(timeout=20)["type"], "punsubscribe")


@unittest.skipIf(redis.VERSION[0] < 5, "this redis-py has no RESP3")
class Resp3(Resp2):
    options = {"protocol": 3}


unittest.main()
