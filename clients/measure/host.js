// Usage: node host.js RUNNER SCRIPT TIMEOUT
// A host for hard_children.py. It runs one script, which SIGUSR2 cancels, writes the file `result`, and stays alive.

import fs from "node:fs";

const controller = new AbortController();
const { signal } = controller;
process.on("SIGUSR2", () => controller.abort());

/** @type {(script: string, timeoutMs: number) => Promise<Uint8Array>} */
async function withUnwedge(script, timeoutMs) {
  const { AbortError, run } = await import("unwedge");
  const report = await run("bash", ["-c", script], { timeoutMs, signal }).catch((error) => {
    if (error instanceof AbortError) return error.report;
    throw error;
  });
  return report.stdout.data;
}

/** @type {(script: string, timeoutMs: number) => Promise<Uint8Array>} */
async function withExeca(script, timeout) {
  const { execa } = await import("execa");
  // These are the options that help it most.
  const options = {
    killDescendants: true,
    encoding: "buffer",
    stdin: "ignore",
    stripFinalNewline: false,
    reject: false,
  };
  return (await execa("bash", ["-c", script], { ...options, timeout, cancelSignal: signal })).stdout;
}

const [runner, script, timeout] = process.argv.slice(2);
const run = runner === "execa" ? withExeca : withUnwedge;
await run("true", 60_000);
const before = process.resourceUsage().maxRSS;

const output = await run(script, Number(timeout) * 1000);
const growth = (process.resourceUsage().maxRSS - before) * 1024;
const end = Buffer.from(output.subarray(-100)).toString("base64");
fs.writeFileSync("result.new", JSON.stringify({ growth, end_of_output: end }));
fs.renameSync("result.new", "result");
setTimeout(() => {}, 60_000);
