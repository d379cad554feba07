//! The router's frames, in the oracle's terms. A session's id is its seat, and a wait's its number.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use unwedge_core::Dependency;
use unwedge_protocol::frame::Dialect;

use super::state::{pool_named, set_of};
use super::{AnyWait, Claim, Seat, State, Ticks, Verdict, Wait, WaitNo};
use crate::broker::{Client, World, items, text};

/// What a client has heard about a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Heard {
    Asked,
    Reply,
    LateReply,
    TimedOut,
    /// The other side left.
    Left,
    Granted,
}

/// Who has heard what about which wait.
pub(super) type News = (Seat, WaitNo, Heard);

#[derive(Debug, Default)]
pub(super) struct Observed {
    pub(super) verdicts: Vec<(Verdict, Value)>,
    pub(super) news: Vec<News>,
    pub(super) graph: Value,
}

/// Whether a seat runs an unwedge client, and not a pi client.
pub(super) fn is_unwedge_client(seat: Seat) -> bool {
    seat.is_multiple_of(2)
}

pub(super) fn dialect_of(seat: Seat) -> Dialect {
    if is_unwedge_client(seat) { Dialect::Unwedge } else { Dialect::Pi }
}

pub(super) fn seat_of(id: &Value) -> Seat {
    number(id).unwrap_or_else(|| panic!("{id} is not a seat"))
}

fn number(id: &Value) -> Option<usize> {
    text(id).parse().ok()
}

/// Reads what every client was sent, and acknowledges mail as our client does.
pub(super) fn listen(world: &mut World, seats: &BTreeMap<Client, Seat>) -> Observed {
    let mut observed = Observed::default();
    for (client, frame) in world.heard() {
        let mut tell = |id: &Value, heard| {
            if let Some(wait) = number(id) {
                observed.news.push((seats[&client], wait, heard));
            }
        };
        match text(&frame["type"]) {
            "slot_granted" => tell(&frame["waitId"], Heard::Granted),
            "delivery_failed" if frame["code"] == "E_NO_SLOT" => {
                tell(&frame["messageId"], Heard::TimedOut);
            }
            "delivered" | "delivery_failed" | "wait_declared" | "any_declared" => {
                observed.verdicts.push((verdict(&frame), frame));
            }
            "graph" => observed.graph = frame,
            "ask_ended" if frame["reason"] == "timed_out" => {
                tell(&frame["messageId"], Heard::TimedOut);
            }
            "ask_ended" => tell(&frame["messageId"], Heard::Left),
            "wait_ended" => tell(&frame["waitId"], Heard::Left),
            "message" => {
                let message = &frame["message"];
                let is_system = text(&message["content"]["text"]).starts_with("[broker notice]");
                tell(&message["id"], Heard::Asked);
                tell(&message["replyTo"], if is_system { Heard::Left } else { Heard::Reply });
                tell(&message["lateReplyTo"], Heard::LateReply);
                if let Some(id) = frame.get("mailId") {
                    world.write_frame(client, &json!({"type": "mail_ack", "mailId": id}));
                }
            }
            _ => {}
        }
    }
    observed
}

fn verdict(frame: &Value) -> Verdict {
    match text(&frame["code"]) {
        "" if text(&frame["messageId"]).starts_with("reply") => Verdict::Done,
        "" if frame["waitId"] == "block" => Verdict::Done,
        "" => Verdict::Admitted,
        "E_ASK_ENDED" => Verdict::NotOpen,
        "E_MUTUAL_ASK" => Verdict::Deadlock,
        "E_TARGET_DISCONNECTED" => Verdict::UnknownSession,
        "E_REPLY_TARGET" => Verdict::WrongSession,
        _ => panic!("an unexpected refusal: {frame}"),
    }
}

/// The sessions of a refusal's cycle, and how each waits for the next.
pub(super) fn cycle_of(refusal: &Value) -> (Vec<Seat>, Vec<Dependency<Seat>>) {
    let seat = |peer: &Value| seat_of(&peer["id"]);
    let dependencies: Vec<Dependency<Value>> =
        serde_json::from_value(refusal["dependencies"].clone()).expect("a refusal explains itself");
    let in_seats = |dependency: Dependency<Value>| dependency.map(|peer| Some(seat(&peer)));
    let cycle = items(&refusal["cycle"]).iter().map(seat).collect();
    (cycle, dependencies.into_iter().map(in_seats).collect())
}

/// What a `graph` frame shows, in the form of [`as_shown`].
pub(super) fn state_of(graph: &Value, now: Ticks) -> State {
    let seconds = |millis: &Value| millis.as_u64().map(|millis| millis / 1000);
    let since = |wait: &Value| now - seconds(&wait["ageMs"]).expect("a wait has an age");
    let waits = items(&graph["edges"]).iter().map(|edge| Wait {
        number: 0,
        from: seat_of(&edge["from"]),
        to: seat_of(&edge["to"]),
        since: since(edge),
        deadline: seconds(&edge["remainingMs"]).map(|left| now + left),
        blocking: true,
    });
    let any = items(&graph["anyWaits"]).iter().map(|wait| {
        let among = set_of(items(&wait["to"]).iter().map(seat_of));
        AnyWait { number: 0, from: seat_of(&wait["from"]), among, since: since(wait) }
    });
    let mut claims = Vec::new();
    for state in items(&graph["pools"]) {
        let pool = pool_named(text(&state["name"]));
        for (list, deadline) in [("holders", None), ("queue", Some(0))] {
            let claim = |id| Claim { number: 0, by: seat_of(id), pool, deadline };
            claims.extend(items(&state[list]).iter().map(claim));
        }
    }
    State { waits: waits.collect(), any: any.collect(), claims }
}

/// A state without what a graph does not show: numbers, released asks and the deadlines of claims.
pub(super) fn as_shown(State { waits, any, claims }: &State) -> State {
    let blocking = waits.iter().filter(|wait| wait.blocking);
    let claim = |&claim: &Claim| Claim { number: 0, deadline: claim.deadline.map(|_| 0), ..claim };
    State {
        waits: blocking.map(|&wait| Wait { number: 0, ..wait }).collect(),
        any: any.iter().map(|&wait| AnyWait { number: 0, ..wait }).collect(),
        claims: claims.iter().map(claim).collect(),
    }
}
