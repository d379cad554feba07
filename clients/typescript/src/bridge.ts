// The `unwedge bridge` child process, and calls to it.

import { Buffer } from "node:buffer";
import { type ChildProcess, spawn } from "node:child_process";
import { writeSync } from "node:fs";
import { createRequire } from "node:module";
import type { Socket } from "node:net";
import process from "node:process";

import { checkSignal, onAbort } from "./abort.js";
import { AbortError, BridgeError, InvalidError, type WireError, errorOf } from "./errors.js";

const VERSION = "0.2.0";
const IS_WINDOWS = process.platform === "win32";

/** The requests that depend on this process's folder and environment. */
const NEED_THE_HOST = new Set(["run", "spawn", "spawn_piped", "open_shell", "open_hub", "open_session"]);

interface Answer {
  id: number;
  result?: unknown;
  error?: WireError;
}

let lastId = 0;

/** One count for requests and blocks on all bridges, so that a stale id never names anything. */
export function newId(): number {
  lastId += 1;
  return lastId;
}

/** The `unwedge` command that came with this package, or the one that `UNWEDGE_BINARY` names. */
export function binaryPath(): string {
  if (process.env.UNWEDGE_BINARY) return process.env.UNWEDGE_BINARY;
  const name = `@unwedge/${process.platform}-${process.arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/bin/unwedge${IS_WINDOWS ? ".exe" : ""}`);
  } catch (cause) {
    const message = `the package ${name}, with the unwedge command, is not installed; or name one in UNWEDGE_BINARY`;
    throw new BridgeError(message, "bridge_lost", { cause });
  }
}

export function toWire(data: string | Uint8Array, name = "an argument"): string {
  if (typeof data !== "string" && !ArrayBuffer.isView(data)) {
    throw new TypeError(`${name} must be a string or bytes, and got ${data === null ? "null" : typeof data}`);
  }
  const bytes =
    typeof data === "string" ? Buffer.from(data) : Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  return bytes.toString("base64");
}

export function fromWire(base64: string): Uint8Array {
  return Buffer.from(base64, "base64");
}

/** This process's folder and environment, as they are now. */
function describeHost(): { cwd: string | null; env: string } {
  let cwd: string | null = null;
  try {
    cwd = toWire(process.cwd());
  } catch {
    // It has been deleted, which matters only to a run that names no other.
  }
  const variables = Object.entries(process.env).map(([name, value]) => `${name}=${value}`);
  return { cwd, env: toWire(variables.join("\0")) };
}

/** JSON would turn a number that is not finite into `null`, and half a character into an escape that is no text. */
function checkValue(key: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) {
    throw new InvalidError(`${key} cannot be ${value}`, "invalid");
  }
  return typeof value === "string" ? value.toWellFormed() : value;
}

function currentUser(): string {
  return `${process.geteuid?.()}:${process.getegid?.()}`;
}

/** Starts a child on pipes, where it misses Ctrl-C: in a session of its own, or with a hidden console of its own. */
function startApart(program: string, args: string[]): ChildProcess {
  if (!IS_WINDOWS) return spawn(program, args, { stdio: ["pipe", "pipe", "inherit"], detached: true });

  // A detached child would have no console at all, and one that inherits a stream would share ours.
  const child = spawn(program, args, { stdio: "pipe", windowsHide: true });
  child.stderr?.on("data", (data: Uint8Array) => {
    try {
      writeSync(2, data);
    } catch {
      // A program with windows has no stderr.
    }
  });
  return child;
}

export class Bridge {
  readonly user = currentUser();
  /** Why it can no longer be used, if so. */
  failure: string | undefined;
  readonly #child: ChildProcess;
  /** The open calls. */
  readonly #waiting = new Map<number, (answer: Answer | BridgeError) => void>();
  #unfinishedLine = "";
  #knownHost: { cwd: string | null; env: string } | undefined;

  constructor() {
    const program = binaryPath();
    // Ctrl-C is for this program to act on.
    this.#child = startApart(program, ["bridge", VERSION]);
    this.#child.on("error", (error) => this.#fail(`cannot start ${program}: ${error.message}`));
    this.#child.on("exit", (code, signal) => {
      const ending = signal ? `was killed by ${signal}` : `exited with code ${code}`;
      this.#fail(`the unwedge process ${ending}, and its runs, shells, sessions and slots have ended`);
    });
    // A write fails only if the child has died, and its exit tells that.
    this.#child.stdin?.on("error", () => {});
    this.#child.stdout?.setEncoding("utf8").on("data", (text: string) => this.#read(text));

    // Deno throws if a child that has failed to start is referenced or unreferenced.
    if (this.#child.pid === undefined) return;
    const { stdin, stdout, stderr } = this.#child;
    for (const stream of [stdin, stdout, stderr]) (stream as Partial<Socket> | null)?.unref?.();
    this.#keepAliveWhileBusy();

    // Deno leaves the pipes of a worker open after its end.
    const stop = (): void => void this.#child.stdin?.destroy();
    process.once("exit", stop);
    this.#child.once("exit", () => process.off("exit", stop));
  }

  /** If `signal` is aborted, the request is given up, and what that may have made or read is undone. */
  async call<T>(method: string, params: object, signal?: AbortSignal, id = newId()): Promise<T> {
    // This comes first, since a request that has been sent must be given up.
    checkSignal(signal);
    if (signal?.aborted) throw new AbortError(signal);
    if (this.failure !== undefined) throw new BridgeError(this.failure, "bridge_lost");

    if (NEED_THE_HOST.has(method)) this.#updateHost();
    this.#write({ id, method, params });
    const answer = await new Promise<Answer | Error>((resolve) => {
      const finish = (outcome: Answer | Error): void => {
        ignoreSignal();
        this.#waiting.delete(id);
        this.#keepAliveWhileBusy();
        resolve(outcome);
      };
      const ignoreSignal = onAbort(signal, () => {
        this.notify("close", { id });
        finish(new AbortError(signal as AbortSignal));
      });
      this.#waiting.set(id, finish);
      this.#keepAliveWhileBusy();
    });

    // Errors are made or thrown here, where the stack leads back to the caller.
    if (answer instanceof Error) throw answer;
    if (answer.error) throw errorOf(answer.error);
    return answer.result as T;
  }

  /** Makes something lasting, and also returns the request's result. */
  async open<T>(method: string, params: object, signal?: AbortSignal): Promise<[Handle, T]> {
    const handle = new Handle(this, newId());
    return [handle, await this.call<T>(method, params, signal, handle.id)];
  }

  /** As `open`, for input or a slot, which count as taken only once the caller has them. */
  async take<T>(method: string, params: object, signal?: AbortSignal): Promise<[Handle, T]> {
    const [handle, result] = await this.open<T>(method, params, signal);
    this.notify("ack", { id: handle.id });
    return [handle, result];
  }

  notify(method: string, params: object): void {
    if (this.failure === undefined) this.#write({ method, params });
  }

  #updateHost(): void {
    const host = describeHost();
    if (host.cwd !== this.#knownHost?.cwd || host.env !== this.#knownHost.env) this.notify("set_host", host);
    this.#knownHost = host;
  }

  #keepAliveWhileBusy(): void {
    if (this.#child.pid === undefined) return;
    if (this.#waiting.size > 0) this.#child.ref();
    else this.#child.unref();
  }

  #write(message: object): void {
    this.#child.stdin?.write(`${JSON.stringify({ jsonrpc: "2.0", ...message }, checkValue)}\n`);
  }

  #read(text: string): void {
    const [first = "", ...later] = text.split("\n");
    this.#unfinishedLine += first;
    for (const start of later) {
      const line = this.#unfinishedLine;
      this.#unfinishedLine = start;
      try {
        const answer = JSON.parse(line) as Answer;
        this.#waiting.get(answer.id)?.(answer);
      } catch {
        // It is another program, or a wrapper that prints.
        this.#child.kill("SIGKILL");
      }
    }
  }

  #fail(failure: string): void {
    this.failure ??= failure;
    this.#child.stdin?.destroy();
    for (const finish of this.#waiting.values()) finish(new BridgeError(this.failure, "bridge_lost"));
  }
}

/** Something lasting that a bridge keeps, such as a session. */
export class Handle {
  readonly bridge: Bridge;
  readonly id: number;

  constructor(bridge: Bridge, id: number) {
    this.bridge = bridge;
    this.id = id;
  }

  /** What a lost bridge held is closed already, and then there is no result. */
  async close<T>(): Promise<T | undefined> {
    try {
      return await this.bridge.call<T>("close", { id: this.id });
    } catch (error) {
      if (error instanceof BridgeError) return undefined;
      throw error;
    }
  }

  /** Does not wait, but takes effect before any later call does. */
  closeSoon(): void {
    this.bridge.notify("close", { id: this.id });
  }
}

let latest: Bridge | undefined;

/** The bridge for new work, which is started if there is none. */
export function currentBridge(): Bridge {
  // A program that drops its privileges must not go on running tools with the old ones.
  if (latest === undefined || latest.failure !== undefined || latest.user !== currentUser()) latest = new Bridge();
  return latest;
}
