//! Refusals for deadlock and at limits, as the wire has them.

use unwedge_core::{Cycle, Dependency, Ledger, Refusal as Reason};

use super::key::Key;
use super::roster::Roster;
use crate::frame::{Code, Refusal, WirePeer, encode};
use crate::limits;
use crate::prelude::*;
use crate::session::Connected;

/// No real cycle takes this many bytes; the cut keeps a refusal within a frame.
const ROOM: usize = limits::FRAME / 16;

pub(super) fn explain(reason: Reason, ledger: &Ledger<Key>, roster: &Roster) -> Box<Refusal> {
    let code = match reason {
        Reason::Deadlock { cycle, dependencies, .. } => {
            return deadlock(Cycle::of(ledger, cycle, dependencies, |id| roster.peer(id)));
        }
        Reason::InvalidPool | Reason::OtherSize { .. } => Code::EInvalidPool,
        Reason::NoSlot | Reason::NotPaused => Code::ENoSlot,
        Reason::NotOpen => Code::EAskEnded,
        _ => Code::ETargetBusy,
    };
    code.because(reason)
}

fn deadlock(whole: Cycle) -> Box<Refusal> {
    let mut room = ROOM;
    let sessions = whole.sessions().iter().take_while(|peer| {
        room = room.saturating_sub(peer.id().len() + peer.name().map_or(0, str::len) + 4);
        room > 0
    });
    let fits = encode(&whole.dependencies()).len() <= ROOM;
    let how = if fits { whole.dependencies() } else { &[] };
    let cycle = Cycle::new(sessions.cloned().collect(), how.into());
    let on_wire = |it: &Dependency| it.clone().map(|peer| Some(WirePeer::from(&peer)));
    Box::new(Refusal {
        cycle: Some(cycle.sessions().iter().map(Into::into).collect()),
        dependencies: cycle.dependencies().iter().map(on_wire).collect(),
        ..*Code::EMutualAsk.because(cycle.refusal())
    })
}

/// Whether a session with `own` waits of one kind may have another, among `all`.
pub(super) fn check_room(kind: &str, own: usize, all: usize) -> Result<(), Box<Refusal>> {
    let (limit, whose) = match (own >= limits::WAITS, all >= limits::ALL_WAITS) {
        (true, _) => (limits::WAITS, "a session"),
        (_, true) => (limits::ALL_WAITS, "the broker"),
        _ => return Ok(()),
    };
    let reason = format!("Too many pending {kind}: the limit for {whose} is {limit}");
    Err(Code::ETargetBusy.because(reason))
}

/// The refusal of a message for a connected session that has fallen too far behind.
pub(super) fn not_reading(to: Connected, what: &str, limit: usize, unit: &str) -> Box<Refusal> {
    let who = to.who.peer();
    Code::ETargetBusy
        .because(format!("{who} is not reading: {what} at the limit of {limit} {unit}"))
}
