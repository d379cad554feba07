// The errors, and the choice of one for what the bridge has answered.

import type { Report } from "./report.js";

/** A session as others address it. */
export interface Peer {
  readonly id: string;
  readonly name: string | null;
}

/** The base of all errors here. `code` tells the cause more finely than the class does. */
export class UnwedgeError extends Error {
  override name = "UnwedgeError";
  readonly code: string;

  constructor(message: string, code: string, options?: ErrorOptions) {
    super(message, options);
    this.code = code;
  }
}

/** The call's signal was aborted, whose reason is the `cause`. A run has been stopped by then. */
export class AbortError extends UnwedgeError {
  override name = "AbortError";
  /** For a run that had started, its report, with the output so far. */
  readonly report: Report | undefined;

  constructor(signal: AbortSignal, report?: Report) {
    super("the operation was aborted", "ABORT_ERR", { cause: signal.reason });
    this.report = report;
  }
}

/** An argument is wrong, such as a negative time or a name that is taken. */
export class InvalidError extends UnwedgeError {
  override name = "InvalidError";
}

/** The session, slot, shell, process or stream has been closed. */
export class ClosedError extends UnwedgeError {
  override name = "ClosedError";
}

/** The `unwedge` child process could not be started, or is gone with all that it held. */
export class BridgeError extends UnwedgeError {
  override name = "BridgeError";
}

/** A program could not be started. What happens after its start is in its report. */
export class SpawnError extends UnwedgeError {
  override name = "SpawnError";
}

/** The awaited text did not appear. */
export class ReadError extends UnwedgeError {
  override name = "ReadError";
  /** What the child printed in its place. */
  declare readonly latestOutput: string;
}

/** The wait would have left a session stuck, so it was refused. */
export class DeadlockError extends UnwedgeError {
  override name = "DeadlockError";
  /** It starts with the waiter. */
  declare readonly cycle: readonly Peer[];
}

/** No reply or no slot came in time. */
export class WaitTimeoutError extends UnwedgeError {
  override name = "WaitTimeoutError";
}

/** No single connected session has that name or id. */
export class NoSessionError extends UnwedgeError {
  override name = "NoSessionError";
}

/** The other session left without answering. */
export class PeerLeftError extends UnwedgeError {
  override name = "PeerLeftError";
  declare readonly peer: Peer;
}

/** The other session answered with a failure, or dropped the ask unanswered. */
export class AskFailedError extends UnwedgeError {
  override name = "AskFailedError";
  declare readonly peer: Peer;
  declare readonly reason: string;
}

/** The slot was lost while it was held, so another holder may have had it too. */
export class SlotLostError extends UnwedgeError {
  override name = "SlotLostError";
}

/** The broker cannot be reached, or was lost during the call. */
export class BrokerError extends UnwedgeError {
  override name = "BrokerError";
}

const CLASSES: Record<string, typeof UnwedgeError> = {
  ambiguous: NoSessionError,
  bad_folder: SpawnError,
  broker_lost: BrokerError,
  closed: ClosedError,
  deadlock: DeadlockError,
  failed: AskFailedError,
  invalid: InvalidError,
  invalid_pool: InvalidError,
  name_taken: InvalidError,
  no_broker: BrokerError,
  not_connected: NoSessionError,
  not_executable: SpawnError,
  not_found: NoSessionError,
  peer_left: PeerLeftError,
  program_not_found: SpawnError,
  read_ended: ReadError,
  read_timed_out: ReadError,
  slot_lost: SlotLostError,
  spawn_failed: SpawnError,
  timed_out: WaitTimeoutError,
};

export interface WireError {
  message: string;
  data: { code: string; latest_output?: string };
}

export function errorOf({ message, data }: WireError): UnwedgeError {
  const { code, latest_output: latestOutput, ...details } = data;
  const error = new (CLASSES[code] ?? UnwedgeError)(message, code);
  return Object.assign(error, details, latestOutput === undefined ? {} : { latestOutput });
}
