import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import process from "node:process";
import { Worker } from "node:worker_threads";

import * as unwedge from "unwedge";
import { Shell, run, spawn, spawnPiped } from "unwedge";

import {
  HAS_GRACE,
  IS_WINDOWS,
  SLEEP,
  TREE,
  TRUE,
  eventually,
  host,
  isGone,
  program,
  test,
  treePid,
  unixTest,
} from "./support.js";

const ALL_BYTES = Uint8Array.from({ length: 256 }, (_, byte) => byte);
const CAT = "process.stdin.pipe(process.stdout)";
const text = async (script, options) => (await run(...program(script), options)).stdout.text;
const seq = (last) => `for (let number = 1; number <= ${last}; number++) console.log("%d", number)`;
const bridgePid = async () => Number(await text("console.log('%d', process.ppid)"));
/** A command as the arguments of a call, in source code. */
const source = (command) => `...${JSON.stringify(command)}`;

test("a failure is a report, and bytes are lossless", async () => {
  const argument = '\uFEFFé🙂 $(x) %OS% "a\\" \\';
  const script = `${CAT}; process.stderr.write(process.argv[1]); process.exitCode = 3`;
  const report = await run(...program(script, argument), { stdin: ALL_BYTES });
  assert.deepEqual([report.outcome, report.code, report.success], ["exited", 3, false]);
  assert.deepEqual([...report.stdout.data], [...ALL_BYTES]);
  assert.equal(report.stdout.text, `\uFFFD${Buffer.from(ALL_BYTES.subarray(1, 128))}${"\uFFFD".repeat(128)}`);
  assert.equal(report.stderr.text, argument);
});

test("a timeout has the output so far and a diagnosis", async () => {
  const script = "console.log('working'); setTimeout(() => {}, 600_000)";
  const report = await run(...program(script), { idleTimeoutMs: 3000, timeoutMs: Infinity });
  assert.deepEqual([report.outcome, report.stdout.text], ["idle_timed_out", "working\n"]);
  if (process.platform === "linux") assert.equal(typeof report.running[0].waitingFor.kind, "string");
  assert.match(report.summary, /node/);
  assert.ok(report.silentMs >= 3000 && report.durationMs >= report.silentMs);
  assert.equal((await run(...SLEEP, { timeoutMs: 10 })).outcome, "timed_out");
});

test("each option reaches the run", async () => {
  assert.equal(await text(seq(100), { maxOutput: 4, keep: "tail" }), "[truncated: 288 of 292 bytes omitted]\n100\n");
  assert.equal(await text("console.error('a')", { merge: true, cwd: undefined }), "a\n");
  assert.equal(await text("console.log('10\\r99')", { clean: true }), "99\n[overwritten: 2 bytes omitted]\n");
  assert.equal(await text("console.log(process.env.PAGER)", { nonInteractive: true }), "cat\n");
  assert.equal((await run(...program(seq(3)), { spill: "log", spillLimit: 4 })).spill.truncated, true);
  assert.equal(fs.readFileSync("log", "utf8"), "1\n2\n");
  const hoard = program("setTimeout(() => {}, 600_000, Buffer.alloc(100 << 20, 'x'))");
  assert.equal((await run(...hoard, { maxMemory: 50 << 20 })).outcome, "memory_exceeded");
  const brief = source(program("setTimeout(() => {}, 1000)"));
  const leave = program(`child_process.spawn(${brief}, { stdio: "inherit" }).unref()`);
  const left = await run(...leave, { background: "keep", lingerMs: 0 });
  assert.deepEqual([left.descendantsEnded, left.incomplete], [0, false]);
});

test("a run has the present folder and variables", async (folder) => {
  const script = "const { env } = process; console.log([process.cwd(), env.TZDIR, env.SECRET, env.MINE].join())";
  const seen = async (options) => (await text(script, options)).trim().split(",").filter(Boolean);
  fs.mkdirSync("ж/b", { recursive: true });
  Object.assign(process.env, { TZDIR: "first", SECRET: "ß🙂" });
  assert.deepEqual(await seen(), [folder, "first"]);
  process.chdir("ж");
  delete process.env.TZDIR;
  const inner = path.join(folder, "ж");
  assert.deepEqual(await seen({ cwd: "b", env: { MINE: "é" } }), [path.join(inner, "b"), "é"]);
  assert.deepEqual(await seen({ inheritEnv: true }), [inner, "ß🙂"]);
  assert.deepEqual(await seen({ inheritEnv: true, env: { [IS_WINDOWS ? "secret" : "SECRET"]: undefined } }), [inner]);
});

test(
  "what Windows lacks is an error",
  async () => {
    await assert.rejects(run(...TRUE, { pty: true }), /Windows/);
    await assert.rejects(async () => (await Shell.open()).run("true"), /needs Unix/);
  },
  !IS_WINDOWS && "Unix has all of these",
);

test("bad input names its cause", async () => {
  await assert.rejects(run("no-such-program"), { name: "SpawnError", code: "program_not_found" });
  await assert.rejects(run("true", { timeoutMs: 1 }), /arguments are an array/);
  await assert.rejects(run("echo", [1]), /an argument must be a string/);
  await assert.rejects(run(...TRUE, { timeout: 1 }), /"timeout" is no option/);
  await assert.rejects(run(...TRUE, { timeoutMs: NaN }), unwedge.InvalidError);
  await assert.rejects(run(...TRUE, { maxOutput: Infinity }), /cannot be Infinity/);
  await assert.rejects(run(...TRUE, { env: { A: 1 } }), /env.A must be a string/);
  await assert.rejects(run(...TRUE, { signal: new AbortController() }), /must be an AbortSignal/);
  await assert.rejects(run(...TRUE, { keep: "middle" }), /keep: .*`head`/);
});

test("an abort throws once the tree has had its grace and is gone", async () => {
  const controller = new AbortController();
  const running = run(...TREE, { signal: controller.signal });
  const pid = await treePid();
  controller.abort("enough");
  const error = await running.catch((thrown) => thrown);
  assert.deepEqual([error.name, error.cause, error.report.outcome], ["AbortError", "enough", "cancelled"]);
  if (HAS_GRACE) assert.equal(error.report.stdout.text, "cleaned\n");
  assert.ok(isGone(pid));

  await assert.rejects(run(...program("fs.mkdirSync('started')"), { signal: controller.signal }), unwedge.AbortError);
  assert.ok(!fs.existsSync("started"));
});

test("live output and typing", async () => {
  const repl = program("readline.createInterface(process.stdin).on('line', eval)");
  const child = await spawn(...repl, { openStdin: true });
  await child.write("console.log('one'); console.log('two')\n");
  assert.equal(await child.readUntil("one\n"), "one\n");
  await assert.rejects(child.readUntil("never", { timeoutMs: 10 }), (error) => "two\n".startsWith(error.latestOutput));
  assert.equal(await child.readUntil("\n"), "two\n");
  assert.equal(await child.read({ timeoutMs: 0 }), "");
  await eventually(async () => /node/.test(await child.why()));

  await child.write("console.error('three')\n");
  await child.closeStdin();
  const chunks = [];
  for await (const chunk of child) chunks.push([chunk.stream, chunk.text]);
  assert.deepEqual(chunks, [["stderr", "three\n"]]);
  await child[Symbol.asyncDispose]();
  assert.ok((await child.wait()).success);
});

unixTest("terminals", "a terminal is resized and interrupted", async () => {
  const script = "trap 'stty size' INT; echo ready; while :; do sleep 600; done";
  const child = await spawn("bash", ["-c", script], { pty: true });
  await child.readUntil("ready");
  await child.resize({ rows: 7, columns: 9 });
  while (!(await child.read({ timeoutMs: 100 })).includes("7 9")) await child.interrupt();
  await child.close();
});

test("its signal stops a spawned child", async () => {
  const controller = new AbortController();
  const child = await spawn(...SLEEP, { signal: controller.signal });
  controller.abort();
  assert.equal((await child.wait()).outcome, "cancelled");
});

test("a piped child is lossless, also when a read is aborted", async () => {
  const data = Buffer.concat(Array(20_000).fill(ALL_BYTES));
  const child = await spawnPiped(...program(CAT));
  const writing = child.write(data).then(() => child.closeStdin());

  const parts = [await child.readLine()];
  const controller = new AbortController();
  const aborted = child.read({ signal: controller.signal });
  controller.abort();
  await assert.rejects(aborted, unwedge.AbortError);
  assert.equal(await text("console.log('not held up')"), "not held up\n");

  for await (const part of child) parts.push(part);
  await writing;
  assert.ok(parts[0].length === 11 && Buffer.concat(parts).equals(data));
  await child.close();
});

unixTest("Shell", "a shell keeps its state through a timeout, and ends its jobs", async () => {
  const shell = await Shell.open({ env: { MODE: "first" }, merge: true });
  const started = await shell.run("cd /usr; MODE+=,second; sleep 600 >/dev/null 2>&1 & echo $!", { lingerMs: 0 });
  assert.equal((await shell.run("cd /; sleep 600", { timeoutMs: 50 })).shellWasUpdated, false);
  const child = await shell.spawn("echo $PWD $MODE >&2; sleep 600");
  assert.equal(await child.readUntil("\n"), "/usr first,second\n");
  assert.equal((await child.cancel()).stdout.text, "/usr first,second\n");

  await shell[Symbol.asyncDispose]();
  assert.ok(isGone(Number(started.stdout.text)));
  await assert.rejects(shell.run("true"), unwedge.ClosedError);
});

test("an idle host exits in silence, which ends what it has spawned", async () => {
  const { output } = host(`
    const { signal } = new AbortController();
    await Promise.all(Array.from({ length: 20 }, () => unwedge.run(${source(TRUE)}, { signal })));
    await (await unwedge.Hub.open()).lock("git").acquire();
    console.log(String((await unwedge.spawn(${source(SLEEP)})).pid));
  `);
  const { code, text: pid } = await output;
  assert.match(`${code} ${pid}`, /^0 \d+\n$/);
  await eventually(() => isGone(Number(pid)));
});

test("a killed host leaves no run", async () => {
  const { child, output } = host(`await unwedge.run(${source(TREE)});`);
  const pid = await treePid();
  child.kill("SIGKILL");
  await output;
  await eventually(() => isGone(pid));
});

test("a dead bridge fails its calls, and the next call starts another", async () => {
  const bridge = await bridgePid();
  assert.ok(bridge > 1);
  const hub = await unwedge.Hub.open();
  const slot = await hub.lock("git").acquire();
  const running = run(...TREE);
  const pid = await treePid();
  process.kill(bridge, "SIGKILL");
  const message = IS_WINDOWS ? /exited with code/ : /killed by SIGKILL/;
  await assert.rejects(running, { name: "BridgeError", message });
  await assert.rejects(slot.close(), unwedge.SlotLostError);
  await eventually(() => isGone(pid));

  assert.notEqual(await bridgePid(), bridge);
  assert.equal(await hub.lock("git").run(() => "held"), "held");
});

test("a missing command is an error", async () => {
  const { output } = host(`
    import path from "node:path";
import process from "node:process";
    process.env.UNWEDGE_BINARY = "/no/such/unwedge";
    await unwedge.run("true").catch((error) => console.log(error.name, error.message));
  `);
  assert.match((await output).text, /^BridgeError cannot start \/no\/such\/unwedge/);
});

test("a worker thread has runs of its own, which end with it", async () => {
  const script = `import { run } from "${import.meta.resolve("unwedge")}";
    await run(${source(TREE)}, { cwd: ${JSON.stringify(process.cwd())} });`;
  fs.writeFileSync("worker.mjs", script);
  const worker = new Worker("./worker.mjs");
  const pid = await treePid();
  assert.equal(await text("console.log('beside')"), "beside\n");
  await worker.terminate();
  await eventually(() => isGone(pid));
});

test("a worker thread that ends by itself leaves nothing", async () => {
  const script = `import fs from "node:fs";
    import { spawn } from "${import.meta.resolve("unwedge")}";
    fs.writeFileSync("pid.new", String((await spawn(${source(SLEEP)})).pid));
    fs.renameSync("pid.new", "pid");`;
  fs.writeFileSync("finishing.mjs", script);
  const exited = once(new Worker("./finishing.mjs"), "exit");
  const pid = await treePid();
  await exited;
  await eventually(() => isGone(pid));
});
