import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import process from "node:process";
import { test as nodeTest } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Hub, binaryPath } from "unwedge";

// Only a failing test waits this long.
const PATIENCE_MS = 30_000;

export const IS_WINDOWS = process.platform === "win32";
// Wine cannot send Ctrl-Break, so there a stopped child is ended at once.
export const HAS_GRACE = !(IS_WINDOWS && "WINEPREFIX" in process.env);

/** The program and arguments of a child in JavaScript. It is Node, whatever runs the tests. */
export function program(script, ...args) {
  return ["node", ["-e", script, ...args]];
}

export const TRUE = program("0");
export const SLEEP = program("setTimeout(() => {}, 600_000)");

/** It tells the pid of a grandchild that has left its group or console, and obeys a request to stop. */
export const TREE = program(`
  process.on("${IS_WINDOWS ? "SIGBREAK" : "SIGTERM"}", () => (fs.writeSync(1, "cleaned\\n"), process.exit()));
  const { pid } = child_process.spawn(...${JSON.stringify(SLEEP)}, { detached: true, stdio: "ignore" });
  fs.writeFileSync("pid.new", String(pid));
  fs.renameSync("pid.new", "pid");
`);

/** A test in a folder of its own, which is also its home. With a reason in `skip`, it does not run. */
export function test(name, body, skip = false) {
  nodeTest(name, { timeout: 2 * PATIENCE_MS, skip }, async () => {
    for (const variable of Object.keys(process.env)) {
      if (/^(CLAUDE|CODEX|PI|UNWEDGE)_/.test(variable) && variable !== "UNWEDGE_BINARY") delete process.env[variable];
    }
    const folder = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "unwedge-")));
    Object.assign(process.env, { HOME: folder, USERPROFILE: folder, UNWEDGE_DIR: path.join(folder, "b") });
    const before = process.cwd();
    process.chdir(folder);
    try {
      await body(folder);
    } finally {
      process.chdir(before);
      remove(folder);
    }
  });
}

function remove(folder) {
  try {
    fs.rmSync(folder, { recursive: true });
  } catch (error) {
    // On Windows, a folder that a process is in cannot be deleted.
    if (!IS_WINDOWS) throw error;
  }
}

export function unixTest(needed, name, body) {
  test(name, body, IS_WINDOWS && `Windows has no ${needed}`);
}

/** A test that runs both on a hub and through a broker. */
export function everywhere(name, body) {
  const using = async (hub) => await body(hub).finally(() => hub.close());
  test(`${name}, on a hub`, async () => await using(await Hub.open()));
  test(`${name}, through a broker`, async () => {
    const broker = spawn(binaryPath(), ["broker"], { stdio: ["ignore", "ignore", "pipe"], env: process.env });
    let log = "";
    broker.stderr.on("data", (data) => (log += data));
    try {
      await eventually(() => log.includes("listens on"));
      await using(await Hub.connect());
    } finally {
      broker.kill("SIGKILL");
      await once(broker, "exit");
    }
  });
}

export async function eventually(condition) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `never came true: ${condition}`);
    await sleep(5);
  }
}

export async function treePid() {
  await eventually(() => fs.existsSync("pid"));
  return Number(fs.readFileSync("pid", "utf8"));
}

export function isGone(pid) {
  assert.ok(pid > 1);
  if (IS_WINDOWS) {
    try {
      return !process.kill(pid, 0);
    } catch (error) {
      return error.code === "ESRCH";
    }
  }
  // Only `ps` tells a zombie on both Linux and macOS.
  return /^\s*(Z|$)/.test(spawnSync("ps", ["-o", "stat=", "-p", String(pid)], { encoding: "utf8" }).stdout);
}

export function names(peers) {
  return peers.map((peer) => peer.name);
}

export function untilQueued(hub, count) {
  return eventually(async () => (await hub.graph()).pools.flatMap((pool) => pool.queue).length === count);
}

/** Starts another host on this runtime. Its `output` is a promise of its exit code and all that it has printed. */
export function host(script) {
  fs.writeFileSync("host.mjs", `import * as unwedge from "${import.meta.resolve("unwedge")}";\n${script}`);
  const flags = process.versions.deno ? ["run", "--allow-all"] : [];
  const child = spawn(process.execPath, [...flags, "host.mjs"], {
    stdio: ["ignore", "pipe", "pipe"],
    env: process.env,
  });
  let text = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (data) => (text += data));
  return { child, output: once(child, "close").then(([code]) => ({ code, text })) };
}
