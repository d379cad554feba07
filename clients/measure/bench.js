// Times a spawn beside Node's own, and measures what 200 MB of output cost the host. It prints a table's rows.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";

import { run } from "unwedge";

const ROUNDS = 15;
const TRUE = "/bin/true";

/** @type {(values: number[]) => number} */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** @type {(spawn: () => Promise<unknown>, count: number) => Promise<number>} */
async function microseconds(spawn, count) {
  const times = [];
  while (times.length < count) {
    const start = performance.now();
    await spawn();
    times.push(performance.now() - start);
  }
  return median(times) * 1000;
}

/** @type {(work: string, spawns: number) => Promise<void>} */
async function compare(work, spawns) {
  const ourTimes = [];
  const theirTimes = [];
  while (ourTimes.length < ROUNDS) {
    ourTimes.push(await microseconds(async () => assert.ok((await run(TRUE)).success), spawns));
    theirTimes.push(await microseconds(() => promisify(execFile)(TRUE), spawns));
  }
  const [ours, theirs] = [median(ourTimes), median(theirTimes)];
  console.log(
    `| ${work} | ${ours.toFixed()} µs | \`execFile\`, ${theirs.toFixed()} µs | ${(ours / theirs).toFixed(2)}× the time |`,
  );
}

const before = process.resourceUsage().maxRSS;
const { stdout } = await run("sh", ["-c", "yes | head -c 200000000"]);
assert.ok(stdout.total === 200_000_000 && stdout.text);
console.log(
  `| Node, growth on 200 MB of output | | | ${((process.resourceUsage().maxRSS - before) / 1024).toFixed(1)} MiB |`,
);

await compare("Node, `run`", 200);
const ballast = Buffer.alloc(1 << 30, 1);
await compare("Node, `run` from a host of 1 GiB", 20);
assert.equal(ballast.at(-1), 1);
