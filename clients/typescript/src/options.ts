// The options of a run and of a wait.

import { inspect } from "node:util";

import { toWire } from "./bridge.js";
import { InvalidError } from "./errors.js";

export interface Abortable {
  signal?: AbortSignal | undefined;
}

export interface WaitOptions extends Abortable {
  /** `Infinity` is no limit. */
  timeoutMs?: number | undefined;
}

/** Each is like the flag of `unwedge run` with the same name. */
export interface RunOptions {
  /** Aborting it stops the run as a timeout would. */
  signal?: AbortSignal | undefined;
  /** The time until SIGTERM: 60 s by default, or no limit for `spawnPiped`. `Infinity` is no limit. */
  timeoutMs?: number | undefined;
  /** Also stop it after this long without output. */
  idleTimeoutMs?: number | undefined;
  /** The time from SIGTERM to SIGKILL: 2 s by default. */
  graceMs?: number | undefined;
  /** The time that processes get which outlive the child: 500 ms by default. */
  lingerMs?: number | undefined;
  /** What becomes of those after the linger. */
  background?: "kill" | "keep" | undefined;
  /** What becomes of daemons. With `auto`, they end only with a run that is stopped. */
  detached?: "auto" | "kill" | "keep" | undefined;
  /** Kill all its processes once they together hold more bytes than this. */
  maxMemory?: number | undefined;

  cwd?: string | undefined;
  /** Variables to set besides the basic ones, such as `PATH` and the locale. `undefined` withholds one. */
  env?: Readonly<Record<string, string | undefined>> | undefined;
  /** Pass on the whole environment, secrets included. */
  inheritEnv?: boolean | undefined;
  /** Turn off editors, pagers, prompts, colour and Python's buffering. */
  nonInteractive?: boolean | undefined;
  /** Its input, which is empty by default. */
  stdin?: string | Uint8Array | undefined;
  /** Keep the stdin of a spawned child open, for `write`. */
  openStdin?: boolean | undefined;
  /** Give it a terminal of its own, whose output is its stdout. */
  pty?: boolean | undefined;

  /** The bytes to keep of each stream: 1 MiB by default. The rest is drained and counted. */
  maxOutput?: number | undefined;
  /** Which part to keep of a longer stream. */
  keep?: "ends" | "head" | "tail" | undefined;
  /** Merge stderr into stdout, in true order. */
  merge?: boolean | undefined;
  /** Keep text as a screen would end up showing it: no escapes, and no old states of a progress bar. */
  clean?: boolean | undefined;
  /** Also write the whole output to this private file. */
  spill?: string | undefined;
  /** Stop writing that file at this size: 1 GiB by default. */
  spillLimit?: number | undefined;
}

type Converter<T> = (value: T, name: string) => unknown;
type SentOptions = Omit<RunOptions, "signal">;

const same = (value: unknown): unknown => value;

/** The bridge's name for each option, and how its value gets there. */
const RUN_OPTIONS: { [Name in keyof SentOptions]-?: [string, Converter<NonNullable<SentOptions[Name]>>] } = {
  timeoutMs: ["timeout", toSeconds],
  idleTimeoutMs: ["idle_timeout", toSeconds],
  graceMs: ["grace", toSeconds],
  lingerMs: ["linger", toSeconds],
  background: ["background", same],
  detached: ["detached", same],
  maxMemory: ["max_memory", same],
  cwd: ["cwd", toWire],
  env: [
    "env",
    (env) =>
      Object.entries(env).map(([name, text]) => [
        toWire(name),
        text === undefined ? null : toWire(text, `env.${name}`),
      ]),
  ],
  inheritEnv: ["inherit_env", same],
  nonInteractive: ["non_interactive", same],
  stdin: ["stdin", toWire],
  openStdin: ["open_stdin", same],
  pty: ["pty", same],
  maxOutput: ["max_output", same],
  keep: ["keep", same],
  merge: ["merge", same],
  clean: ["clean", same],
  spill: ["spill", toWire],
  spillLimit: ["spill_limit", same],
};

export function runOptionsToWire(options: RunOptions): Record<string, unknown> {
  checkNames(options, [...Object.keys(RUN_OPTIONS), "signal"]);
  const wire: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(options)) {
    if (name === "signal" || value === undefined) continue;
    const [wireName, convert] = RUN_OPTIONS[name as keyof SentOptions] as [string, Converter<unknown>];
    wire[wireName] = convert(value, name);
  }
  return wire;
}

/** The signal of a call that has no other option. */
export function signalOf(options: Abortable): AbortSignal | undefined {
  checkNames(options, ["signal"]);
  return options.signal;
}

/** The timeout of a wait, if it has its own. */
export function timeoutToWire(options: WaitOptions): { timeout?: number | null } {
  checkNames(options, ["timeoutMs", "signal"]);
  return options.timeoutMs === undefined ? {} : { timeout: toSeconds(options.timeoutMs, "timeoutMs") };
}

/** JavaScript would take `timeout` for `timeoutMs` in silence, and wait for the default. */
export function checkNames(options: object, known: readonly string[]): void {
  if (options instanceof AbortSignal) throw new TypeError("a signal is given as { signal }");
  for (const name of Object.keys(options)) {
    if (!known.includes(name)) throw new TypeError(`"${name}" is no option here; they are ${known.join(", ")}`);
  }
}

function toSeconds(milliseconds: number, name: string): number | null {
  if (typeof milliseconds !== "number" || !(milliseconds >= 0)) {
    throw new InvalidError(`${name} must be a number of zero or more, and is ${inspect(milliseconds)}`, "invalid");
  }
  return milliseconds === Infinity ? null : milliseconds / 1000;
}
