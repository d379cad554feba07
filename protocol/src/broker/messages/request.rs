//! Checks the fields of a `send` frame, as far as that needs none of the broker's state.

use alloc::borrow::Cow;
use alloc::string::String;
use core::time::Duration;

use crate::broker::Config;
use crate::broker::identity::Connected;
use crate::broker::key::Key;
use crate::broker::waits::Blocking;
use crate::frame::{Checked, Code, Malformed, Message, Object, Raw, SendFrame, decode, field};
use crate::limits::{HALF_JS_INTEGER_LIMIT, check_id};

/// The cap on an ask's `timeoutMs`. The broker passes that number on to the target, and adds it to
/// the time in a pending-ask file, and both results must be exact in JavaScript. The cap shortens
/// no real wait, since an `Instant` saturates long before, after 584 years.
const MAX_TIMEOUT_MS: u64 = HALF_JS_INTEGER_LIMIT;

/// A `send` frame that is well-formed.
pub(super) struct SendRequest<'a> {
    pub(super) sender: Connected<'a>,
    pub(super) key: Key,
    pub(super) message: &'a Message<'a>,
    /// The target's name, id, or the start of its id.
    pub(super) to: Cow<'a, str>,
    /// If this is present, it counts instead of `to`.
    pub(super) exact_target: Option<ExactTarget>,
    /// Whether the message must be refused unless it can be kept as mail.
    pub(super) durable: bool,
    /// Present if the message is an ask.
    pub(super) ask: Option<AskOptions>,
}

/// The target of an *exact send*, which is meant for one registration of a session, and is refused
/// if that session has left or registered again.
pub(super) struct ExactTarget {
    pub(super) id: String,
    pub(super) epoch: String,
}

pub(super) struct AskOptions {
    pub(super) timeout: Duration,
    pub(super) blocking: Blocking,
    /// The id of the sender's task that asks, if it is not the session itself.
    pub(super) task: Option<String>,
    /// Whether the asker can do without a `delivered`.
    pub(super) is_quiet: bool,
}

/// The message in a `send` frame.
pub(super) fn parse_message<'a>(frame: &Object<'a>) -> Result<Message<'a>, Malformed> {
    let message = Message::parse(field(frame, "message")?)?;
    // `Message::parse` does not check `noWake`, `provenance` or `crossMachine`, since it also reads
    // stored mail, which may have them in any shape. A new message is refused if one is malformed,
    // so these two calls are made only for their errors.
    message.no_wake()?;
    message.origin()?;
    Ok(message)
}

impl<'a> SendRequest<'a> {
    /// Checks the rest of a `send` frame, whose `message` is from [`parse_message`].
    ///
    /// A `to` or `timeoutMs` of the wrong type is refused. `durable`, `released`, `waitId`, `task` and
    /// `quiet` count as absent if they have the wrong type, for the reason given at [`SendFrame`].
    pub(super) fn parse(
        config: &Config,
        sender: Connected<'a>,
        frame: &Object<'a>,
        message: &'a Message<'a>,
    ) -> Checked<Self> {
        let send: SendFrame = decode(frame)?;
        let timeout = match &send.timeout_ms {
            Some(millis) => parse_timeout(millis)?,
            None => config.ask_timeout,
        };

        let durable = send.durable.0 == Some(true);
        // A durable message must be able to wait for a disconnected receiver. An ask and a
        // superseding message both need a connected one (`choose_receiver` in `routing.rs`).
        if durable && (message.expects_reply || message.supersedes.is_some()) {
            let reason = "A durable message cannot be an ask, nor supersede another";
            return Err(Code::EInvalidMessage.with_reason(reason));
        }

        let too_large = |reason| Code::ETooLarge.with_reason(reason);
        check_id("The message id", &message.id).map_err(too_large)?;
        frame.check_nesting().map_err(too_large)?;
        let exact_target = ExactTarget::parse(frame)?;

        let mut ask = None;
        if message.expects_reply {
            let mut options =
                AskOptions { timeout, blocking: Blocking::Blocks, task: None, is_quiet: false };
            // pi's clients know none of these fields, so theirs are ignored.
            if sender.identity.is_unwedge_client() {
                options.task = send.task.0;
                options.is_quiet = send.quiet.0 == Some(true);
                if send.released.0 == Some(true) {
                    let any_wait = send.wait_id.0.map(|id| Key::new(sender.id, &id));
                    options.blocking = Blocking::Released { any_wait };
                }
            }
            ask = Some(options);
        }

        let key = Key::new(sender.id, &message.id);
        Ok(Self { sender, key, message, to: send.to, exact_target, durable, ask })
    }
}

impl ExactTarget {
    /// The frame's `targetId` and `targetEpoch`, of which it must have both or neither.
    fn parse(frame: &Object) -> Checked<Option<Self>> {
        let id = frame.get("targetId");
        let epoch = frame.get("targetEpoch");
        if id.is_none() && epoch.is_none() {
            return Ok(None);
        }
        match (non_empty_string(id), non_empty_string(epoch)) {
            (Some(id), Some(epoch)) => Ok(Some(Self { id, epoch })),
            _ => {
                Err(Code::EInvalidTarget
                    .with_reason("Exact target requires an id and endpoint epoch"))
            }
        }
    }
}

/// The string in `value`, or `None` if it is missing, empty or of another type.
fn non_empty_string(value: Option<Raw>) -> Option<String> {
    let text: String = decode(value?).ok()?;
    if text.is_empty() { None } else { Some(text) }
}

/// A positive number of milliseconds, rounded up to a whole one.
fn parse_timeout(millis: &serde_json::Number) -> Result<Duration, Malformed> {
    let millis = match millis.as_f64() {
        Some(millis) if millis > 0.0 => millis.min(MAX_TIMEOUT_MS as f64),
        _ => return Err(Malformed("timeoutMs")),
    };
    // `f64::ceil` needs std.
    let whole = millis as u64;
    let has_fraction = (whole as f64) < millis;
    Ok(Duration::from_millis(if has_fraction { whole + 1 } else { whole }))
}
