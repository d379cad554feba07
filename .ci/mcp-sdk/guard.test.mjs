// `unwedge guard`, between the official TypeScript SDK and real servers. `.ci/mcp` runs this.

import assert from "node:assert/strict";
import fs from "node:fs";
import { describe, test } from "node:test";
import { fileURLToPath } from "node:url";

import * as v2 from "@modelcontextprotocol/client";
import * as v2stdio from "@modelcontextprotocol/client/stdio";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import * as types from "@modelcontextprotocol/sdk/types.js";

const UNWEDGE = process.env.UNWEDGE;
const GUARD = [UNWEDGE, "guard", "--"];
// Tells the server's pid, which `exec` keeps.
const WITH_PID = ["sh", "-c", 'echo $$ >pid; exec "$@"', "-"];

const server = (name) => [
  process.execPath,
  fileURLToPath(new URL(`node_modules/@modelcontextprotocol/server-${name}/dist/index.js`, import.meta.url)),
];

function folder(t) {
  const home = fs.realpathSync(fs.mkdtempSync("/tmp/unwedge-"));
  t.after(() => fs.rmSync(home, { recursive: true }));
  return home;
}

const launch = (home, [command, ...args]) => {
  const env = { PATH: process.env.PATH, HOME: home, UNWEDGE_DIR: `${home}/broker`, A_KEY: "é" };
  return { command, args, env, cwd: home, stderr: "ignore" };
};

/** Gives `work` a client that answers the server's requests, and fails if that client saw an error. */
async function withClient(home, command, work) {
  const capabilities = { sampling: {}, elicitation: {}, roots: {}, tasks: { list: {} } };
  const [client, errors] = [new Client({ name: "sdk-check", version: "1" }, { capabilities }), []];
  client.onerror = (error) => errors.push(error);
  client.setRequestHandler(types.ListRootsRequestSchema, () => ({ roots: [{ uri: `file://${home}` }] }));
  client.setRequestHandler(types.ElicitRequestSchema, () => ({ action: "accept", content: { name: "é" } }));
  client.setRequestHandler(types.CreateMessageRequestSchema, ({ params }) => ({
    model: "echo",
    role: "assistant",
    content: params.messages[0].content,
  }));
  await client.connect(new StdioClientTransport(launch(home, command)));
  try {
    await work(client);
    // A server's request can come with the last result. One more round trip lets the answer out.
    await client.ping();
  } finally {
    await client.close();
    // The SDK itself can handle reports of progress after the result.
    assert.deepEqual(errors.filter((error) => !/progress notification/.test(error.message)), []);
  }
}

/** Runs `work` with and without the guard, and compares all that it notes, but for the time of day. */
async function compare(t, command, work) {
  const [home, runs] = [folder(t), []];
  for (const prefix of [[], GUARD]) {
    const notes = [];
    await withClient(home, [...prefix, ...command], async (client) => {
      const called = new Set();
      const note = async (label, result) => {
        const outcome = await Promise.resolve(result).catch(({ code, message }) => ({ code, message }));
        notes.push([label, JSON.parse(JSON.stringify(outcome).replaceAll(/\d+:\d\d:\d\d/g, "TIME"))]);
        return outcome;
      };
      const call = (name, args = {}, options) => {
        called.add(name);
        return note(name, client.callTool({ name, arguments: args }, undefined, options));
      };
      const ok = async (...args) => {
        const { content, isError } = await call(...args);
        assert.ok(content && !isError, args[0]);
      };
      await note("server", [client.getServerVersion(), client.getServerCapabilities(), client.getInstructions()]);
      await note("ping", client.ping());
      await note("unknown method", client.request({ method: "no/such" }, types.ResultSchema));
      await work({ client, note, call, ok, called, home });
      const { tools } = await note("tools", client.listTools());
      assert.deepEqual(tools.map((tool) => tool.name).filter((name) => !called.has(name)), []);
    });
    runs.push(notes);
  }
  assert.deepEqual(runs[1], runs[0]);
  t.diagnostic(`${runs[0].length} results are the same`);
}

async function everything({ client, note, call, ok, called }) {
  assert.match((await call("echo", { message: "é\n\ud83d".repeat(100_000) })).content[0].text, /^Echo: é/);
  assert.ok((await call("echo", { message: 1 })).isError);
  await call("no-such-tool");
  await ok("get-annotated-message", { messageType: "error", includeImage: true });
  assert.match((await call("get-env")).content[0].text, /"A_KEY": "é"/);
  await ok("get-resource-links", { count: 4 });
  await ok("get-resource-reference", { resourceType: "Text", resourceId: 3 });
  await ok("get-structured-content", { location: "Chicago" });
  await Promise.all(Array.from({ length: 50 }, (_, a) => ok("get-sum", { a, b: 0.1 })));
  await ok("get-tiny-image");
  // Without `data`, it would fetch a URL.
  await ok("gzip-file-as-resource", { data: "data:text/plain,hello", outputType: "resource" });
  assert.match((await call("get-roots-list")).content[0].text, /file:\/\/\/.*unwedge-/);
  assert.match((await call("trigger-sampling-request", { prompt: "marco" })).content[0].text, /marco/);
  assert.match(JSON.stringify(await call("trigger-elicitation-request")), /Name: é/);

  // `onprogress` misses the reports that the SDK reads together with the result, but the transport has them all.
  const steps = [];
  const receive = client.transport.onmessage;
  client.transport.onmessage = (message) => {
    if (message.method === "notifications/progress") steps.push(message.params);
    receive(message);
  };
  await ok("trigger-long-running-operation", { duration: 0.6, steps: 3 }, { onprogress: () => {} });
  assert.deepEqual(steps.map(({ progress, total }) => `${progress}/${total}`), ["1/3", "2/3", "3/3"]);
  await note("progress", steps);
  const cancelled = { signal: AbortSignal.timeout(100) };
  await call("trigger-long-running-operation", { duration: 0.5, steps: 1 }, cancelled);

  const task = { name: "simulate-research-query", arguments: { topic: "pipes" } };
  called.add(task.name);
  for await (const step of client.experimental.tasks.callToolStream(task, undefined, { task: {} })) {
    assert.notEqual(step.type, "error");
    if (step.type === "result") await note("task", step.result.content);
  }

  const { resources } = await note("resources", client.listResources());
  for (const { uri } of resources) await note(uri, client.readResource({ uri }));
  await note("no resource", client.readResource({ uri: "demo://none" }));
  await note("templates", client.listResourceTemplates());
  await note("prompts", client.listPrompts());
  await note("prompt", client.getPrompt({ name: "args-prompt", arguments: { city: "Oslo" } }));
  const [ref, argument] = [{ type: "ref/prompt", name: "completable-prompt" }, { name: "department", value: "E" }];
  await note("completion", client.complete({ ref, argument }));

  const next = (schema) => new Promise((resolve) => client.setNotificationHandler(schema, resolve));
  await note("level", client.setLoggingLevel("debug"));
  await note("subscribe", client.subscribeResource({ uri: resources[0].uri }));
  const updated = next(types.ResourceUpdatedNotificationSchema);
  await ok("toggle-subscriber-updates");
  await note("updated", updated);
  await ok("toggle-subscriber-updates");
  const logged = next(types.LoggingMessageNotificationSchema);
  await ok("toggle-simulated-logging");
  await logged;
  await ok("toggle-simulated-logging");
}

async function filesystem({ call, ok, home }) {
  const at = (name) => ({ path: `${home}/files/${name}` });
  fs.rmSync(at("").path, { recursive: true, force: true });
  await ok("create_directory", at("deep/er"));
  const content = 'é "line"\r\n\0'.repeat(100_000);
  await ok("write_file", { ...at("big.txt"), content });
  await ok("write_file", { ...at("a.txt"), content: "one\ntwo\n" });
  await ok("edit_file", { ...at("a.txt"), edits: [{ oldText: "two", newText: "2" }] });
  assert.equal((await call("read_text_file", at("big.txt"))).content[0].text, content);
  await ok("read_file", { ...at("a.txt"), tail: 1 });
  fs.writeFileSync(at("dot.png").path, Buffer.from(Array.from({ length: 256 }, (_, byte) => byte)));
  await ok("read_media_file", at("dot.png"));
  await ok("read_multiple_files", { paths: [at("a.txt").path, at("none").path] });
  await ok("move_file", { source: at("a.txt").path, destination: at("deep/b.txt").path });
  for (const tool of ["list_directory", "list_directory_with_sizes", "directory_tree"]) await ok(tool, at(""));
  await ok("search_files", { ...at(""), pattern: "**/*.txt" });
  await ok("list_allowed_directories");
  // Its times would differ.
  assert.ok((await call("get_file_info", at("none"))).isError);
  assert.ok((await call("read_text_file", { path: `${home}/../outside` })).isError);
}

function kill(home) {
  const pid = Number(fs.readFileSync(`${home}/pid`, "utf8"));
  assert.ok(pid > 1);
  process.kill(pid, "SIGKILL");
}

describe("unwedge guard", { concurrency: true, timeout: 120_000 }, () => {
  test("server-everything gives the same results", (t) => compare(t, server("everything"), everything));
  test("server-filesystem gives the same results", (t) => compare(t, [...server("filesystem"), "."], filesystem));

  for (const [name, args, tool] of [
    ["everything", [], "get-roots-list"],
    ["filesystem", ["."], "list_allowed_directories"],
  ]) {
    test(`server-${name} is restarted under the same client`, (t) => {
      const home = folder(t);
      return withClient(home, [...GUARD, ...WITH_PID, ...server(name), ...args], async (client) => {
        await client.callTool({ name: tool, arguments: {} });
        await client.listTools();
        const changed = new Promise((done) => client.setNotificationHandler(types.ToolListChangedNotificationSchema, done));
        kill(home);
        await changed;
        const { content } = await client.callTool({ name: tool, arguments: {} });
        assert.match(content[0].text, /unwedge-/);
        assert.match(content.at(-1).text, /state.*lost.*signal 9/);
      });
    });
  }

  test("an answer that would overflow the SDK fails only its call", (t) => {
    const home = folder(t);
    // The server sends each file twice, as text and as structured content.
    for (const mib of [4.8, 5.5]) fs.writeFileSync(`${home}/${mib}`, "x".repeat(mib * 2 ** 20));
    return withClient(home, [...GUARD, ...server("filesystem"), "."], async (client) => {
      await client.listTools();
      const read = (name) => client.callTool({ name: "read_text_file", arguments: { path: `${home}/${name}` } });
      assert.match((await read("5.5")).content[0].text, /--max-answer/);
      assert.ok(!(await read("4.8")).isError);
    });
  });

  test("a result that is cut to a budget still suits the SDK", (t) => {
    const home = folder(t);
    fs.writeFileSync(`${home}/long`, "x".repeat(100_000));
    const command = [UNWEDGE, "guard", "--result-budget", "2kB", "--", ...server("filesystem"), "."];
    return withClient(home, command, async (client) => {
      await client.listTools();
      const result = await client.callTool({ name: "read_text_file", arguments: { path: `${home}/long` } });
      assert.match(result.structuredContent.content, /truncated/);
      assert.ok(JSON.stringify(result).length < 4000);
    });
  });

  test("a client of revision 2026-07-28 takes our failures and notices", async (t) => {
    const home = folder(t);
    const tools = [["slow", "sleep 60"], ["quick", "echo done"]];
    const tool = ([name, code]) => ({ name, description: name, handler_code: code });
    fs.writeFileSync(`${home}/tools.json`, JSON.stringify(tools.map(tool)));
    const own = [UNWEDGE, "mcp", "--tools", "tools.json", "--socket", `${home}/none`];
    const command = [UNWEDGE, "guard", "--timeout", "3s", "--", ...WITH_PID, ...own];
    const client = new v2.Client({ name: "sdk-check", version: "1" }, { versionNegotiation: { mode: { pin: "2026-07-28" } } });
    await client.connect(new v2stdio.StdioClientTransport(launch(home, command)));
    try {
      const subscription = await client.listen({ toolsListChanged: true });
      const slow = await client.callTool({ name: "slow" });
      assert.ok(slow.isError);
      assert.match(slow.content[0].text, /timed out/);
      const changed = new Promise((done) => client.setNotificationHandler("notifications/tools/list_changed", done));
      kill(home);
      await changed;
      const { content } = await client.callTool({ name: "quick" });
      assert.equal(content[0].text, "done");
      assert.match(content.at(-1).text, /state.*lost/);
      // The new server tells the same subscription of a change.
      const told = new Promise((done) => client.setNotificationHandler("notifications/tools/list_changed", done));
      fs.writeFileSync(`${home}/tools.json`, JSON.stringify(tools.slice(1).map(tool)));
      assert.equal(await Promise.race([told.then(() => "told"), subscription.closed]), "told");
    } finally {
      await client.close();
    }
  });
});
