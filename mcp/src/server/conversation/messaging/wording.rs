//! The words in which messages, deliveries and errors are described to a model.

use std::fmt::Display;
use std::time::{Duration, Instant};

use unwedge_tokio::{AskError, Delivery, Message, show_duration};

/// How many characters of a sender's name a wake-up line shows: enough for a usual name, and little
/// for smuggled instructions.
const MAX_NAME_IN_SUMMARY: usize = 40;

/// Names the sender of a message. A one-shot client's name is only a label, so the model is warned
/// not to write back to it.
pub fn sender(message: &Message) -> String {
    let peer = message.from();
    if !peer.is_one_shot() {
        peer.to_string()
    } else if peer.name().is_some() {
        format!("{peer} (a command, not a session)")
    } else {
        "a command".into()
    }
}

/// Names a message in a wake-up line, as in `an ask from "bob"`.
///
/// That line may be typed into a terminal, or pass for the user's own words. So the sender's name,
/// which another program has chosen, is cut short and keeps only harmless characters.
pub fn wake_summary(message: &Message) -> String {
    let kind = match message.reply_to() {
        Some(_) => "an answer",
        None if message.expects_reply() => "an ask",
        None => "a message",
    };
    let Some(name) = message.from().name() else { return kind.into() };

    let make_harmless = |c: char| if c.is_alphanumeric() || "-_. ".contains(c) { c } else { '_' };
    let name: String = name.chars().take(MAX_NAME_IN_SUMMARY).map(make_harmless).collect();
    format!("{kind} from \"{name}\"")
}

/// Tells the model how long it has to answer an ask. `deadline` is `None` if the ask has ended.
pub fn reply_advice(deadline: Option<Instant>) -> String {
    let Some(deadline) = deadline else {
        return "the asker has stopped waiting, and a `reply` would arrive late".into();
    };
    let seconds = deadline.saturating_duration_since(Instant::now()).as_secs_f64().ceil();
    // This fails only if rounding up has passed the longest `Duration`.
    let time_left = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
    format!("answer with `reply` within {}", show_duration(time_left))
}

pub fn delivery_status(delivery: Delivery, to: &dyn Display) -> String {
    if delivery == Delivery::Queued {
        format!("The message is queued: {to} is not connected, and gets it if back in 24 hours.")
    } else {
        format!("Delivered to {to}.")
    }
}

/// The error, followed by what a model should do about it.
pub fn error_with_advice(error: &AskError) -> String {
    let advice = match error {
        // A cycle with one session means that the agent would wait for itself. There is then no ask
        // to answer first, so the error gets no advice.
        AskError::Deadlock { cycle, .. } if cycle.sessions().len() > 1 => {
            "Nothing was sent. Call `wait` to read what you were asked, answer it with `reply`, and \
             only then ask again. If no ask is there, finish your work, or use `send`."
        }
        AskError::NotFound { .. } | AskError::Ambiguous { .. } | AskError::PeerLeft { .. } => {
            "Call `sessions` to see who is connected."
        }
        AskError::TimedOut { .. } => "Go on without it. A late answer would come through `wait`.",
        AskError::Cancelled => {
            "Do not ask this again. Go on without it, or tell the user what you need."
        }
        AskError::BrokerLost => "The server reconnects by itself; try again in a moment.",
        AskError::TooLarge { .. } => "Write it to a file, and send the path.",
        _ => return error.to_string(),
    };
    format!("{error}\n{advice}")
}
