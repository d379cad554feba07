//! The router's frames, in the oracle's terms. A session's id is its seat, and a wait's its number.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Seat, Verdict, WaitNo};
use crate::broker::{Client, World, text};

/// What a client has heard about a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Heard {
    Asked,
    Reply,
    LateReply,
    TimedOut,
    /// The other side left.
    Left,
}

pub(super) type News = (Seat, WaitNo, Heard);

#[derive(Debug, Default)]
pub(super) struct Observed {
    pub(super) verdicts: Vec<(Verdict, Value)>,
    pub(super) news: Vec<News>,
    pub(super) graph: Value,
}

pub(super) fn is_ours(seat: Seat) -> bool {
    seat.is_multiple_of(2)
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
            observed.news.extend(number(id).map(|wait| (seats[&client], wait, heard)));
        };
        match text(&frame["type"]) {
            "delivered" | "delivery_failed" | "wait_declared" => {
                observed.verdicts.push((verdict(&frame), frame));
            }
            "graph" => observed.graph = frame,
            "ask_ended" if frame["reason"] == "timed_out" => {
                tell(&frame["messageId"], Heard::TimedOut)
            }
            "ask_ended" => tell(&frame["messageId"], Heard::Left),
            "wait_ended" => tell(&frame["waitId"], Heard::Left),
            "message" => {
                let message = &frame["message"];
                let notice = text(&message["content"]["text"]).starts_with("[broker notice]");
                tell(&message["id"], Heard::Asked);
                tell(&message["replyTo"], if notice { Heard::Left } else { Heard::Reply });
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
        "" => Verdict::Admitted,
        "E_MUTUAL_ASK" => Verdict::Deadlock,
        "E_TARGET_DISCONNECTED" => Verdict::UnknownSession,
        "E_REPLY_TARGET" => Verdict::WrongSession,
        _ => panic!("an unexpected refusal: {frame}"),
    }
}
