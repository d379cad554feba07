// `unwedge mcp`, as the official TypeScript SDK sees it. `.ci/mcp` runs this.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ToolListChangedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

const UNWEDGE = process.env.UNWEDGE;
const BUILT_IN = ["ask", "reply", "send", "sessions", "wait"];

const shell = (name, code, more) => ({ name, description: name, handler_code: code, ...more });
const text = (result) => result.content[0].text;
const names = async (client) => (await client.listTools()).tools.map((tool) => tool.name);
const call = (client, name, args = {}, options) =>
  client.callTool({ name, arguments: args }, undefined, options);

async function eventually(what, probe) {
  for (const end = Date.now() + 30_000; Date.now() < end; await sleep(20)) {
    const value = probe();
    if (value) return value;
  }
  assert.fail(`gave up waiting until ${what}`);
}

/** A home with a broker and tools of its own, which goes away with the test. */
async function sandbox(t, tools = []) {
  const home = fs.mkdtempSync("/tmp/unwedge-");
  const env = { PATH: process.env.PATH, HOME: home, UNWEDGE_DIR: `${home}/broker` };
  fs.mkdirSync(`${home}/tools`);
  fs.writeFileSync(`${home}/tools/all.json`, JSON.stringify(tools));
  const broker = spawn(UNWEDGE, ["broker"], { env, stdio: "ignore" });
  const [brokerGone, clients] = [once(broker, "exit"), []];
  t.after(async () => {
    await Promise.all(clients.map((client) => client.close()));
    broker.kill("SIGKILL");
    await brokerGone;
    fs.rmSync(home, { recursive: true });
  });
  const socket = `${home}/broker/broker.sock`;
  await eventually("the broker listens", () => fs.existsSync(socket));

  async function connect(...flags) {
    const args = ["mcp", "--socket", socket, "--tools", "tools", ...flags];
    const transport = new StdioClientTransport({ command: UNWEDGE, args, env, cwd: home, stderr: "pipe" });
    const client = Object.assign(new Client({ name: "sdk-check", version: "1" }), { warnings: "" });
    transport.stderr.on("data", (chunk) => (client.warnings += chunk));
    clients.push(client);
    await client.connect(transport);
    return client;
  }
  const read = (file) => fs.existsSync(`${home}/${file}`) && fs.readFileSync(`${home}/${file}`, "utf8");
  return { connect, read };
}

describe("unwedge mcp", { concurrency: true, timeout: 85_000 }, () => {
  test("lists and calls the sound tools beside broken ones", async (t) => {
    const { connect } = await sandbox(t, [
      shell("no_root_type", "true", { input_schema: { properties: {} } }),
      shell("echo", "cat", { input_schema: { word: "string" } }),
      shell("bare_property", "true", { input_schema: { type: "object", properties: { x: true } } }),
      shell("fails", "echo why >&2; exit 3"),
    ]);
    const client = await connect();
    assert.deepEqual(await names(client), [...BUILT_IN, "echo", "fails"].sort());
    await eventually("it warns", () => /no_root_type.*\n.*bare_property/.test(client.warnings));
    assert.equal(text(await call(client, "echo", { word: "é" })), '{"word":"é"}');
    for (const [name, args, cause] of [["echo", { word: 1 }, /word/], ["fails", {}, /code 3[^]*why/]]) {
      const result = await call(client, name, args);
      assert.ok(result.isError);
      assert.match(text(result), cause);
    }
  });

  test("with its defaults, answers before the SDK gives up at 60 s", async (t) => {
    const { connect } = await sandbox(t, [shell("hangs", "trap '' TERM; echo started; sleep 600")]);
    const [ann, bob] = [await connect("--as", "ann"), await connect("--as", "bob")];
    await call(bob, "sessions");
    const [run, ask, wait] = await Promise.all([
      call(ann, "hangs"),
      call(ann, "ask", { to: "bob", message: "slow" }),
      call(ann, "wait"),
    ]);
    assert.ok(run.isError);
    assert.match(text(run), /timed out after 50s, silent for [^;]*; SIGKILL was needed[^]*started/);
    assert.match(text(ask), /within 50s.*through `wait`/);
    assert.match(text(wait), /No messages within 50s/);
    await call(bob, "wait");
    await call(bob, "reply", { message: "at last" });
    assert.match(text(await call(ann, "wait")), /at last/);
  });

  test("reports progress, and ends the process tree on a cancel", async (t) => {
    const code = "sleep 600 & echo $$,$! >pids; wait";
    const { connect, read } = await sandbox(t, [shell("tree", code, { timeout: "10m" })]);
    const [client, abort] = [await connect(), new AbortController()];
    const onprogress = () => read("pids") && abort.abort(new Error("enough"));
    await assert.rejects(call(client, "tree", {}, { signal: abort.signal, onprogress }), /enough/);
    const states = () => spawnSync("ps", ["-o", "stat=", "-p", read("pids").trim()]).stdout.toString();
    await eventually("the tree is gone", () => !/^\s*[^Z\s]/m.test(states()));
    assert.ok((await names(client)).includes("tree"));
  });

  test("keeps a registered tool across a restart", async (t) => {
    const { connect } = await sandbox(t);
    const first = await connect("--allow-register");
    const changed = new Promise((done) => first.setNotificationHandler(ToolListChangedNotificationSchema, done));
    assert.ok(!(await call(first, "register_tool", shell("greet", "echo hello"))).isError);
    await changed;
    await first.close();

    const second = await connect("--allow-register");
    assert.ok((await names(second)).includes("greet"));
    assert.equal(text(await call(second, "greet")), "hello");
    assert.equal(text(await call(second, "run_tool", { name: "greet" })), "hello");
    await call(second, "unregister_tool", { name: "greet" });
    assert.ok(!(await names(second)).includes("greet"));
  });

  test("refuses exactly one of two servers that ask each other at once", async (t) => {
    const { connect } = await sandbox(t);
    const [ann, bob] = [await connect("--as", "ann"), await connect("--as", "bob")];
    await Promise.all([call(ann, "sessions"), call(bob, "sessions")]);
    // What the refusal tells a model to do.
    async function converse(client, to) {
      const result = await call(client, "ask", { to, message: "ready?" });
      if (!result.isError) return text(result);
      assert.match(text(result), /^Mutual ask refused/);
      assert.match(text(await call(client, "wait")), /ready\?/);
      assert.ok(!(await call(client, "reply", { message: "yes" })).isError);
      return "refused";
    }
    for (let round = 0; round < 10; round++) {
      const both = await Promise.all([converse(ann, "bob"), converse(bob, "ann")]);
      assert.deepEqual(both.sort(), ["refused", "yes"]);
    }
  });
});
