// Runs the unwedge command for unwedge.cmd. Windows has no exec, so this stays as its parent. However this ends,
// Node's job object then ends the command, and so its runs.

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import process from "node:process";

const CHECK_INTERVAL_MS = 200;

function fail(message) {
  console.error(`unwedge: ${message}`);
  process.exit(127);
}

function findCommand() {
  const name = `@unwedge/win32-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/bin/unwedge.exe`);
  } catch {
    return fail(`the package ${name}, with the command, is not installed`);
  }
}

// The console gives these to the command too, which needs its time to stop a run.
for (const signal of ["SIGINT", "SIGBREAK"]) process.on(signal, () => {});

spawn(findCommand(), process.argv.slice(2), { stdio: "inherit" })
  .on("error", (error) => fail(error.message))
  .on("exit", (code) => process.exit(code ?? 1));

// Whoever has started unwedge.cmd knows only the cmd.exe that runs it, and kills that.
const shell = process.ppid;
setInterval(() => {
  try {
    process.kill(shell, 0);
  } catch (error) {
    if (error.code === "ESRCH") process.exit(1);
  }
}, CHECK_INTERVAL_MS);
