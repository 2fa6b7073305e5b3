import assert from "node:assert/strict";
import { test } from "node:test";
import { FlowProducer, Queue, QueueEvents, Worker } from "bullmq";
import { url } from "./common.js";

const { hostname: host, port } = new URL(url);
const options = { connection: { host, port: Number(port) } };

test("a queue runs plain, delayed, retried and dependent jobs", async (t) => {
  const errors = [];
  const open = async (part) => {
    part.on("error", (err) => errors.push(err));
    t.after(() => part.close());
    await part.waitUntilReady();
    return part;
  };
  const work = async (job) => {
    if (job.name === "flaky" && job.attemptsMade === 0) throw new Error("first attempt");
    if (job.name === "sum") return Object.values(await job.getChildrenValues()).reduce((a, b) => a + b);
    return 2 * job.data.n;
  };
  const queue = await open(new Queue("mail", options));
  const events = await open(new QueueEvents("mail", { ...options, lastEventId: "0" })); // XREAD BLOCK
  await open(new Worker("mail", work, { ...options, concurrency: 4 })); // BZPOPMIN
  const flows = await open(new FlowProducer(options));

  const numbers = Array.from({ length: 20 }, (_, n) => n);
  const child = (n) => ({ name: "plain", queueName: "mail", data: { n } });
  const jobs = [
    ...(await queue.addBulk(numbers.map((n) => ({ name: "plain", data: { n } })))),
    await queue.add("delayed", { n: 100 }, { delay: 100 }),
    await queue.add("flaky", { n: 200 }, { attempts: 2 }),
    (await flows.add({ name: "sum", queueName: "mail", children: [child(1), child(2)] })).job,
  ];
  const results = [];
  for (const job of jobs) results.push(await job.waitUntilFinished(events));
  assert.deepEqual(results, [...numbers.map((n) => 2 * n), 200, 400, 6]);
  assert.deepEqual(await queue.getJobCounts("completed", "failed"), { completed: jobs.length + 2, failed: 0 });
  assert.equal((await queue.getWorkers()).length, 1); // CLIENT LIST
  assert.deepEqual(errors, []);
});
