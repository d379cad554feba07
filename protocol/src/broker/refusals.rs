//! The refusals that several parts of the broker give, in the form that goes on the wire.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;

use unwedge_core::{Cycle, Ledger, Refusal as LedgerRefusal};

use super::identity::Connected;
use super::key::Key;
use super::roster::Roster;
use crate::frame::{Code, Refusal, WirePeer, encode};
use crate::limits;

/// The most bytes of a cycle's sessions that a refusal names, and also of its dependencies. No real
/// cycle takes this many, but a refusal must fit in a frame. The small share leaves room for each
/// session to appear twice, in the text and in the list, and for JSON's escapes.
const MAX_CYCLE_BYTES: usize = limits::FRAME / 16;
/// A rough allowance for the punctuation around each session, so that short ids count for
/// something.
const SEPARATOR_BYTES: usize = 4;

pub(crate) fn not_found() -> Box<Refusal> {
    Code::ETargetNotFound.with_reason("Session not found")
}

pub(crate) fn disconnected() -> Box<Refusal> {
    let reason = "Target session is not currently connected; blocking asks are not queued";
    Code::ETargetDisconnected.with_reason(reason)
}

pub(crate) fn id_reused() -> Box<Refusal> {
    Code::EMessageIdReuse.with_reason("Message id was reused with different authored content")
}

pub(crate) fn ask_ended() -> Box<Refusal> {
    Code::EAskEnded.with_reason("The ask has ended")
}

/// Refuses a message for a connected session that has fallen too far behind. `subject` names what
/// is full, with its verb, as in "its backlog is".
pub(crate) fn not_reading(
    receiver: Connected,
    subject: &str,
    limit: usize,
    unit: &str,
) -> Box<Refusal> {
    let peer = receiver.identity.peer();
    let reason = format!("{peer} is not reading: {subject} at the limit of {limit} {unit}");
    Code::ETargetBusy.with_reason(reason)
}

/// Refuses another wait of this `kind` if its session already has `count` of them, and that is the
/// limit.
pub(crate) fn check_session_limit(kind: &str, count: usize) -> Result<(), Box<Refusal>> {
    if count >= limits::WAITS {
        return Err(too_many(kind, "a session", limits::WAITS));
    }
    Ok(())
}

/// As [`check_session_limit`], for the `count` of all sessions together.
pub(crate) fn check_broker_limit(kind: &str, count: usize) -> Result<(), Box<Refusal>> {
    if count >= limits::ALL_WAITS {
        return Err(too_many(kind, "the broker", limits::ALL_WAITS));
    }
    Ok(())
}

fn too_many(kind: &str, owner: &str, limit: usize) -> Box<Refusal> {
    Code::ETargetBusy
        .with_reason(format!("Too many pending {kind}: the limit for {owner} is {limit}"))
}

/// Translates the ledger's refusal for a client.
pub(crate) fn from_ledger(
    refusal: LedgerRefusal,
    ledger: &Ledger<Key>,
    roster: &Roster,
) -> Box<Refusal> {
    let code = match refusal {
        LedgerRefusal::Deadlock { cycle, dependencies, .. } => {
            let cycle = Cycle::of(ledger, cycle, dependencies, |id| roster.peer(id));
            return deadlock(&cut_to_fit(&cycle));
        }
        LedgerRefusal::InvalidPool | LedgerRefusal::OtherSize { .. } => Code::EInvalidPool,
        LedgerRefusal::NoSlot | LedgerRefusal::NotPaused => Code::ENoSlot,
        LedgerRefusal::NotOpen => Code::EAskEnded,
        // The wire has no code for the rest, which are mostly the ledger's limits. The text tells
        // the client which one it is.
        _ => Code::ETargetBusy,
    };
    code.with_reason(refusal)
}

/// As many of a cycle's sessions as fit in a refusal, and its dependencies if all of those fit.
fn cut_to_fit(cycle: &Cycle) -> Cycle {
    let mut sessions = Vec::new();
    let mut bytes = 0;
    for peer in cycle.sessions() {
        bytes += peer.id().len() + peer.name().map_or(0, str::len) + SEPARATOR_BYTES;
        if bytes >= MAX_CYCLE_BYTES {
            break;
        }
        sessions.push(peer.clone());
    }

    let dependencies_fit = encode(&cycle.dependencies()).len() <= MAX_CYCLE_BYTES;
    let dependencies = if dependencies_fit { cycle.dependencies().to_vec() } else { Vec::new() };
    Cycle::new(sessions, dependencies)
}

fn deadlock(cycle: &Cycle) -> Box<Refusal> {
    let mut refusal = Code::EMutualAsk.with_reason(cycle.refusal());
    refusal.cycle = Some(cycle.sessions().iter().map(WirePeer::from).collect());
    for dependency in cycle.dependencies() {
        let on_wire = dependency.clone().map(|peer| Some(WirePeer::from(&peer)));
        refusal.dependencies.push(on_wire);
    }
    refusal
}
