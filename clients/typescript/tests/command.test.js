// The `unwedge` command that npm installs.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import process from "node:process";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

import { IS_WINDOWS, TREE, eventually, isGone, test, treePid } from "./support.js";

const COMMAND = fileURLToPath(new URL("../node_modules/.bin/unwedge", import.meta.url));
const notInstalled = process.env.UNWEDGE_BINARY !== undefined && "the sources are under test";

/** Has the command run a script in Node. */
function start(script) {
  fs.writeFileSync("child.cjs", `const fs = require("fs"), child_process = require("child_process");\n${script}`);
  const args = ["run", "--", "node", "child.cjs"];
  const options = { stdio: ["ignore", "pipe", "ignore"], env: process.env };
  if (!IS_WINDOWS) return spawn(COMMAND, [...args, "a b"], options);
  return spawn(`"${COMMAND}.cmd" ${args.join(" ")} "a b"`, { ...options, shell: true });
}

test(
  "the command passes on arguments, output and the exit code, and on Unix no launcher stays",
  async () => {
    const launched = start("console.log(JSON.stringify([process.argv[2], process.ppid])); process.exitCode = 7");
    const [output, [code]] = await Promise.all([text(launched.stdout), once(launched, "exit")]);
    const [argument, parent] = JSON.parse(output);
    assert.deepEqual([argument, code], ["a b", 7]);
    if (!IS_WINDOWS) assert.equal(parent, launched.pid);
  },
  notInstalled,
);

test(
  "a killed command leaves no run",
  async () => {
    const launched = start(TREE[1][1]);
    const pid = await treePid();
    launched.kill("SIGKILL");
    await eventually(() => isGone(pid));
  },
  notInstalled,
);
