// Starting a program, or a command in a shell that lasts.

import { onAbort } from "./abort.js";
import { type Bridge, type Handle, currentBridge, newId, toWire } from "./bridge.js";
import { context } from "./context.js";
import { AbortError } from "./errors.js";
import { type RunOptions, runOptionsToWire } from "./options.js";
import { PipedProcess, Process } from "./process.js";
import { type Report, type WireReport, reportOf } from "./report.js";

/**
 * Runs a program with its arguments. A timeout or a failing exit code is a report, and no error.
 *
 * If the signal is aborted, all that the program has started is stopped, and then this throws `AbortError`.
 */
export async function run(program: string, args: readonly string[] = [], options: RunOptions = {}): Promise<Report> {
  return await runOn(currentBridge(), paramsOfCommand(program, args, options), options.signal);
}

/** Starts a program, which runs until it ends, is closed or this process exits. The timeout still holds. */
export async function spawn(program: string, args: readonly string[] = [], options: RunOptions = {}): Promise<Process> {
  const params = paramsOfCommand(program, args, options);
  return new Process(...(await currentBridge().open<number>("spawn", params, options.signal)), options.signal);
}

/**
 * As `spawn`, for a server that speaks a protocol on its stdin and stdout. It has no timeout by default.
 *
 * Closing it closes its stdin, and stops it if it has not exited after the grace.
 */
export async function spawnPiped(
  program: string,
  args: readonly string[] = [],
  options: RunOptions = {},
): Promise<PipedProcess> {
  const params = paramsOfCommand(program, args, options);
  return new PipedProcess(
    ...(await currentBridge().open<number>("spawn_piped", params, options.signal)),
    options.signal,
  );
}

/** A bash whose folder, variables and functions last from one command to the next, and that no timeout can break. */
export class Shell implements AsyncDisposable {
  readonly #handle: Handle;
  readonly #defaults: object;
  readonly #signal: AbortSignal | undefined;

  private constructor(handle: Handle, defaults: object, signal: AbortSignal | undefined) {
    this.#handle = handle;
    this.#defaults = defaults;
    this.#signal = signal;
  }

  /**
   * It starts with this process's folder and variables as they are now, and with `cwd` and `env`. The other options
   * are the defaults of its commands.
   */
  static async open(options: RunOptions = {}): Promise<Shell> {
    const { cwd, env, ...defaults } = runOptionsToWire(options);
    const [handle] = await currentBridge().open("open_shell", { options: { cwd, env } });
    return new Shell(handle, defaults, options.signal);
  }

  /** As the function `run`. A `cwd` or `env` holds only for this command. */
  async run(script: string, options: RunOptions = {}): Promise<Report> {
    return await runOn(this.#handle.bridge, this.#params(script, options), options.signal ?? this.#signal);
  }

  async spawn(script: string, options: RunOptions = {}): Promise<Process> {
    const signal = options.signal ?? this.#signal;
    return new Process(
      ...(await this.#handle.bridge.open<number>("spawn", this.#params(script, options), signal)),
      signal,
    );
  }

  /** Stops its background jobs. */
  async close(): Promise<void> {
    await this.#handle.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #params(script: string, options: RunOptions): object {
    const program = { script: { shell: this.#handle.id, text: toWire(script) } };
    return paramsOf(program, { ...this.#defaults, ...runOptionsToWire(options) });
  }
}

async function runOn(bridge: Bridge, params: object, signal: AbortSignal | undefined): Promise<Report> {
  if (signal?.aborted) throw new AbortError(signal);
  const id = newId();
  const ignoreSignal = onAbort(signal, () => bridge.notify("cancel", { id }));
  try {
    const report = reportOf(await bridge.call<WireReport>("run", params, undefined, id));
    if (signal?.aborted) throw new AbortError(signal, report);
    return report;
  } finally {
    ignoreSignal();
  }
}

function paramsOfCommand(program: string, args: readonly string[], options: RunOptions): object {
  if (!Array.isArray(args)) throw new TypeError('the arguments are an array, as in run("git", ["status"], options)');
  return paramsOf({ words: [program, ...args].map((word) => toWire(word)) }, runOptionsToWire(options));
}

function paramsOf(program: object, options: object): object {
  return { program, options, context: context() };
}
