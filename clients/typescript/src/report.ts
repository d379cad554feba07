// The account of a run.

import { TextDecoder } from "node:util";

import { fromWire } from "./bridge.js";

/** What was kept of one stream. If it passed the cap, a `[truncated: …]` line stands for the rest. */
export interface Output {
  /** The bytes, unchanged. */
  readonly data: Uint8Array;
  /** The bytes as text, with U+FFFD for NUL and for what is not UTF-8. */
  readonly text: string;
  /** How many bytes were written, kept or not. */
  readonly total: number;
  readonly truncated: boolean;
}

export interface WaitingFor {
  readonly kind:
    "cpu" | "sleep" | "input" | "lock" | "network" | "listening" | "pipe" | "child" | "disk" | "stopped" | "unknown";
  /** One line for a person or a model. */
  readonly detail: string;
}

export interface ProcessInfo {
  readonly pid: number;
  /** Its command line, with only the arguments that are clearly harmless. */
  readonly command: string;
}

export interface Spill {
  readonly path: string;
  readonly bytes: number;
  readonly truncated: boolean;
  readonly error?: string;
}

/** How a run ended. */
export interface Report {
  readonly outcome: "exited" | "signaled" | "timed_out" | "idle_timed_out" | "cancelled" | "memory_exceeded";
  /** Whether the child exited by itself with code 0. */
  readonly success: boolean;
  readonly code: number | null;
  readonly signal: number | null;
  readonly stdout: Output;
  readonly stderr: Output;
  /** How it ended in one line, with the diagnosis. */
  readonly summary: string;
  /** What its processes were waiting for, if it had to be stopped. */
  readonly diagnosis: string;
  /** Those processes. */
  readonly running: readonly (ProcessInfo & { readonly waitingFor: WaitingFor })[];
  /** What was left running on purpose. */
  readonly kept: readonly ProcessInfo[];
  readonly descendantsEnded: number;
  /** The pids that outlasted SIGKILL. */
  readonly survivors: readonly number[];
  /** Whether a scan was stuck, so that processes may be alive that are not in `kept` or `survivors`. */
  readonly incomplete: boolean;
  /** Whether SIGKILL was needed. */
  readonly escalated: boolean;
  readonly durationMs: number;
  /** For how long it had printed nothing. */
  readonly silentMs: number;
  readonly spill?: Spill;
  /** For a shell's command, whether its changes to the folder, variables and functions last. */
  readonly shellWasUpdated: boolean | undefined;
}

interface WireOutput extends Pick<Output, "total" | "truncated"> {
  data: string;
  text?: string;
}

type Converted =
  "stdout" | "stderr" | "running" | "descendantsEnded" | "incomplete" | "durationMs" | "silentMs" | "shellWasUpdated";

export interface WireReport extends Omit<Report, Converted> {
  stdout: WireOutput;
  stderr: WireOutput;
  running: (ProcessInfo & { waiting_for: WaitingFor })[];
  descendants_ended: number;
  incomplete?: boolean;
  duration_ms: number;
  silent_ms: number;
  shell_was_updated?: boolean;
}

const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export function textOf(data: Uint8Array): string {
  return decoder.decode(data).replaceAll("\0", "\uFFFD");
}

export function reportOf(wire: WireReport): Report {
  const { descendants_ended, duration_ms, silent_ms, shell_was_updated, ...rest } = wire;
  return {
    ...rest,
    stdout: outputOf(wire.stdout),
    stderr: outputOf(wire.stderr),
    running: wire.running.map(({ pid, command, waiting_for }) => ({ pid, command, waitingFor: waiting_for })),
    descendantsEnded: descendants_ended,
    incomplete: wire.incomplete ?? false,
    durationMs: duration_ms,
    silentMs: silent_ms,
    shellWasUpdated: shell_was_updated,
  };
}

function outputOf({ total, truncated, text, data: base64 }: WireOutput): Output {
  const data = fromWire(base64);
  return {
    data,
    total,
    truncated,
    get text(): string {
      return (text ??= textOf(data));
    },
  };
}
