// Draws status.json once a second. Whatever comes from the proxy goes into text
// nodes, never into markup.
"use strict";

const PHASES = ["moving", "copying", "synced", "cutover", "finished"];
const JOB_TONES = { done: "good", waiting: "warn", paused: "warn", failed: "bad", cancelled: "muted" };
const COLOURS = 8;

// Elements.

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

// show leaves a part alone while text in it is selected, so that it can be copied.
function show(id, ...children) {
  const node = document.getElementById(id);
  const selection = getSelection();
  if (selection.isCollapsed || !selection.containsNode(node, true)) node.replaceChildren(...children);
}

const note = (text) => el("p", "muted", text);

function bar(share) {
  const filled = el("div");
  filled.style.width = `${Math.min(share, 1) * 100}%`;
  return el("div", "bar", filled);
}

// table aligns to the right each column whose heading starts with "#".
function table(headings, rows) {
  const align = headings.map((heading) => (heading.startsWith("#") ? "number" : ""));
  return el("table", "",
    el("tr", "", ...headings.map((heading, i) => el("th", align[i], heading.replace("#", "")))),
    ...rows.map((row) => el("tr", "", ...row.map((cell, i) => el("td", align[i], cell)))));
}

// Numbers.

const digits = (n) => n.toLocaleString("en", { maximumSignificantDigits: 3 });
const count = (n) => Math.round(n).toLocaleString("en");
const brief = (n) => n.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const percent = (share) => `${digits(share * 100)}%`;
const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
const latency = (s) => (s >= 1 ? `${digits(s)} s` : s >= 1e-3 ? `${digits(s * 1e3)} ms` : `${digits(s * 1e6)} µs`);
const byteScale = (n) => Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), 4);
const bytes = (n) => `${digits(n / 1024 ** byteScale(n))} ${["B", "KiB", "MiB", "GiB", "TiB"][byteScale(n)]}`;

function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

// roundUp returns a number, n or above, that reads well, as does its half.
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(n));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * power >= n) ?? 10);
}

// chart draws fields of points over their time, from zero, and fills under the first.
function chart(points, fields, format, colour = 0) {
  if (points.length < 2) return note("Collecting readings…");
  const [width, height, left, top, bottom] = [540, 124, 56, 8, 104];
  const most = Math.max(...points.flatMap((point) => fields.map((field) => point[field]))) || 1;
  const unit = format === bytes ? 1024 ** byteScale(most) : 1;
  const ceiling = roundUp(most / unit) * unit;
  const [start, end] = [points[0], points.at(-1)].map((point) => Date.parse(point.time));
  const x = (time) => left + ((width - left) * (Date.parse(time) - start)) / (end - start || 1);
  const y = (value) => bottom - ((bottom - top) * value) / ceiling;
  const path = (field) => points.map((point) => `${x(point.time)},${y(point[field])}`).join(" ");
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, text);
  const stamp = (time) => (end - start > 864e5 ? new Date(time).toLocaleString("en-GB") : clock(time));
  return shape("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Peak ${format(most)}` },
    ...[0, ceiling / 2, ceiling].flatMap((value) => [
      shape("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
      label(value ? format(value) : "0", left - 8, y(value) + 4, "end"),
    ]),
    shape("polygon", { class: `c${colour}`, points: `${left},${bottom} ${path(fields[0])} ${width},${bottom}` }),
    ...fields.map((field, i) => shape("polyline", { class: `c${colour + i}`, points: path(field) })),
    label(stamp(start), left, height - 3, "start"),
    label(stamp(end), width, height - 3, "end"));
}

// The parts of the page.

function showState(text, tone, problem) {
  Object.assign(document.getElementById("state"), { textContent: text, className: `pill ${tone}` });
  Object.assign(document.getElementById("problem"), { textContent: problem ?? "", hidden: !problem });
}

function showHeader(status, shards) {
  const down = shards.filter((shard) => !shard.healthy).length;
  if (status.not_ready) showState("not ready", "bad", status.not_ready);
  else if (down) showState(`${down} of ${shards.length} shards down`, "bad", status.pool.problem);
  else showState("ready", "good", status.pool.problem);
  show("about", `version ${status.version} · up ${duration((Date.parse(status.time) - Date.parse(status.started)) / 1000)}`);
}

function showTraffic(status, shards) {
  const traffic = status.traffic ?? [];
  const now = traffic.at(-1) ?? { commands: 0, failures: 0, bytes_in: 0, bytes_out: 0 };
  const tile = (name, value, tone) => el("div", "card", el("small", "", name), el("b", tone, value));
  const memory = shards.reduce((sum, shard) => sum + shard.usage?.memory, 0); // NaN if a shard did not tell
  show("tiles",
    tile("Commands a second", count(now.commands)),
    tile("Errors a second", count(now.failures), now.failures ? "bad" : ""),
    tile("99th percentile", now.commands ? latency(now.p99) : "–"),
    tile("Traffic in and out", `${bytes(now.bytes_in + now.bytes_out)}/s`),
    tile("Clients", count(status.clients)),
    tile("Memory on shards", memory ? bytes(memory) : "–"));
  show("traffic", chart(traffic, ["commands"], brief));
  show("latency", chart(traffic, ["p50", "p99"], latency));
}

function showShards(status, shards) {
  const { routing, version, moving } = status.pool;
  show("routing", `${routing} routing · record version ${version}${moving ? " · keys are moving" : ""}`);
  show("map", ...shards.flatMap((shard, i) => {
    const part = el("div", `c${i % COLOURS}`, shard.name);
    part.style.flexGrow = shard.share * 1000;
    return shard.share ? [part] : [];
  }));
  const memory = (usage) => bytes(usage.memory) + (usage.max_memory ? ` of ${bytes(usage.max_memory)}` : "");
  show("shards", table(["Shard", "Address", "State", "#Share", "#Keys", "#Memory", "#Commands a second"],
    shards.map((shard, i) => [
      el("span", "", el("i", `swatch c${i % COLOURS}`), shard.name),
      el("code", "", shard.addr),
      shard.healthy ? el("span", "pill good", "up") : el("span", "pill bad", "down"),
      percent(shard.share),
      shard.usage ? count(shard.usage.keys) : "–",
      shard.usage ? memory(shard.usage) : "–",
      count(status.shard_rates?.[shard.name] ?? 0),
    ])));
}

const progress = (job) => (job.state === "done" ? 1 : job.total ? job.seen / job.total : 0);

function progressText(job) {
  if (job.state === "done") return `${count(job.seen)} keys`;
  const left = job.seconds_left ? `, ${duration(job.seconds_left)} left` : "";
  return `${count(job.seen)} of about ${count(job.total)} keys${left}`;
}

function phases(phase) {
  const names = PHASES.includes(phase) ? PHASES : [phase];
  return el("ol", "phases", ...names.map((name, i) => {
    const item = el("li", i < names.indexOf(phase) ? "past" : "", name);
    if (name === phase) item.setAttribute("aria-current", "step");
    return item;
  }));
}

function ruleCard(rule, job) {
  const fact = (name, value, tone) => el("div", "", el("dt", "", name), el("dd", tone, value));
  const memory = rule.memory ?? [];
  const [before, now] = [rule.memory_before, memory.at(-1)?.bytes];
  const change = now / before - 1;
  return el("div", "rule columns",
    el("div", "",
      el("h3", "", el("code", "", rule.template),
        el("small", "", `database ${rule.db}${rule.dual_write ? "" : " · no dual-write"}`)),
      phases(rule.phase),
      job ? el("div", "", bar(progress(job)), el("small", "", `Job ${job.id}, ${job.state}: ${progressText(job)}`)) : "",
      el("dl", "",
        fact("Memory before", before ? bytes(before) : "–"),
        fact("Now", now ? bytes(now) : "–"),
        fact("Change", before && now ? `${change < 0 ? "−" : "+"}${Math.round(Math.abs(change) * 100)}%` : "–", change < 0 ? "good" : ""),
        fact("Differences seen", count(rule.differences), rule.differences ? "bad" : "")),
      rule.next ? el("p", "", el("small", "", "Next: "), el("code", "", rule.next)) : ""),
    el("div", "", el("small", "", "Memory on all shards"), chart(memory, ["bytes"], bytes, 2)));
}

function showWork(pool) {
  const [rules, jobs] = [pool.rules ?? [], pool.jobs ?? []];
  const cards = rules.map((rule) => ruleCard(rule, jobs.find((job) => job.id === rule.job)));
  show("rules", ...(cards.length ? cards : [note("None. “hashfold migrate discover” proposes rules.")]));
  show("jobs", !jobs.length ? note("None yet.") : table(["Job", "What", "State", "Progress", "#"],
    jobs.toSorted((a, b) => b.id - a.id).map((job) => [
      job.id,
      el("div", "", job.title, job.reason ? el("p", "warn", job.reason) : ""),
      el("span", `pill ${JOB_TONES[job.state] ?? ""}`, job.state),
      bar(progress(job)),
      progressText(job),
    ])));
}

function keyTable(status, keys, heading, format) {
  if (status.keys_hidden) return note("Key names are hidden, as this port is open to more visitors than the proxy is.");
  if (!keys?.length) return note("None stands out.");
  return table(["Key", "", heading], keys.map((key) => [
    el("span", "", el("code", "", key.name), key.db ? el("small", "", ` database ${key.db}`) : ""),
    bar(key.value / keys[0].value),
    format(key.value),
  ]));
}

function draw(status) {
  const shards = status.pool.shards ?? [];
  showHeader(status, shards);
  showTraffic(status, shards);
  showWork(status.pool);
  showShards(status, shards);
  show("hot", keyTable(status, status.hot_keys, "#Uses a second", count));
  show("big", keyTable(status, status.big_keys, "#Size", bytes));
}

async function refresh() {
  let stale = false;
  try {
    // fetch refuses a URL with a login in it, which the page's own may have.
    const response = await fetch(new URL("status.json", location.origin + location.pathname), { signal: AbortSignal.timeout(10000) });
    if (!response.ok) throw new Error(await response.text());
    draw(await response.json());
  } catch (error) {
    stale = true;
    showState("no answer", "bad", `The proxy does not answer, so these figures are old. ${error.message}`);
  }
  document.querySelector("main").classList.toggle("stale", stale);
  setTimeout(refresh, 1000);
}

refresh();
