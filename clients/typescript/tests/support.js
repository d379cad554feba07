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

// It tells the pid of a grandchild that has left its group.
export const TREE = "setsid sleep 600 & echo $! > pid.new; mv pid.new pid; wait";

/** A test in a folder of its own, which is also its home. */
export function test(name, body) {
  nodeTest(name, { timeout: 2 * PATIENCE_MS }, async () => {
    for (const variable of Object.keys(process.env)) {
      if (/^(CLAUDE|CODEX|PI|UNWEDGE)_/.test(variable) && variable !== "UNWEDGE_BINARY") delete process.env[variable];
    }
    const folder = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "unwedge-")));
    Object.assign(process.env, { HOME: folder, UNWEDGE_DIR: `${folder}/b` });
    const before = process.cwd();
    process.chdir(folder);
    try {
      await body(folder);
    } finally {
      process.chdir(before);
      fs.rmSync(folder, { recursive: true });
    }
  });
}

/** A test that runs both on a hub and through a broker. */
export function everywhere(name, body) {
  const using = async (hub) => await body(hub).finally(() => hub.close());
  test(`${name}, on a hub`, async () => await using(await Hub.open()));
  test(`${name}, through a broker`, async () => {
    const broker = spawn(binaryPath(), ["broker"], { stdio: "ignore", env: process.env });
    try {
      await eventually(() => fs.existsSync("b/broker.sock"));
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
