/**
 * Runs tools so that they end on time, and refuses the wait between agents that would deadlock.
 *
 * ```ts
 * const report = await run("npm", ["test"], { timeoutMs: 60_000, signal });
 *
 * await using hub = await Hub.open();
 * const reply = await hub.session("planner", (me) => me.ask("coder", "fix it"));
 * ```
 *
 * The work is done by one child process, `unwedge bridge`, which the first call starts.
 *
 * @module
 */

/// <reference lib="es2022.error" preserve="true" />
/// <reference lib="esnext.disposable" preserve="true" />

export { binaryPath } from "./bridge.js";
export { task } from "./context.js";
export {
  AbortError,
  AskFailedError,
  BridgeError,
  BrokerError,
  ClosedError,
  DeadlockError,
  InvalidError,
  NoSessionError,
  PeerLeftError,
  ReadError,
  SlotLostError,
  SpawnError,
  UnwedgeError,
  WaitTimeoutError,
} from "./errors.js";
export type { Peer } from "./errors.js";
export { Hub } from "./hub.js";
export type { ConnectOptions, Edge, Graph, PoolState, SessionOptions } from "./hub.js";
export type { Abortable, RunOptions, WaitOptions } from "./options.js";
export type { Pool, Slot } from "./pool.js";
export type { Chunk, PipedProcess, Process } from "./process.js";
export type { Output, ProcessInfo, Report, Spill, WaitingFor } from "./report.js";
export { Shell, run, spawn, spawnPiped } from "./run.js";
export type { Attachment, Message, Sent, Session, Undelivered } from "./session.js";
