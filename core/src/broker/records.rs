//! The formats on disk. No id or name ever chooses a path: it is hashed or escaped first.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt::Write;
use core::time::Duration;

use sha2::{Digest, Sha256};

use super::roster::Identity;
use super::{Now, Router};
use crate::wire::client::decode;
use crate::wire::{Json, Malformed, Object, Value, WireMessage};

/// Holds a file for each queued message.
pub const MAIL_FOLDER: &str = "mail";
/// Holds a file for each namespace with state, and its `.bak`.
pub const STATE_FOLDER: &str = "extension-state";
/// Holds pi's file for each open ask.
pub const ASKS_FOLDER: &str = "pending-asks";
/// Lists the sessions that a broker knew when it stopped.
pub const ABSENT_FILE: &str = "sessions.json";

/// Why a file cannot be taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// It is torn, or is not what its place says.
    #[error("it is torn or corrupt: {0}")]
    Corrupt(#[from] Malformed),
    /// A later release wrote it.
    #[error("it has format version {0}, which needs a newer unwedge")]
    Newer(u64),
}

/// Every stored file is pi-intercom's envelope: a version, some fields, and a payload with its hash.
fn seal(fields: impl FnOnce(Json) -> Json, payload: &str) -> String {
    let envelope = fields(Json::object().number("formatVersion", 1));
    envelope.string("payloadSha256", &sha256(payload)).raw("payload", payload).finish()
}

fn unseal(contents: &[u8]) -> Result<(Object<'_>, Value<'_>), RecordError> {
    let envelope = Object::from_bytes(contents)?;
    match envelope.need("formatVersion", Value::integer)? {
        0 => return Err(Malformed("formatVersion").into()),
        1 => {}
        newer => return Err(RecordError::Newer(newer)),
    }
    let payload = envelope.need("payload", Some)?;
    envelope.need("payloadSha256", |hash| {
        // Another program may have laid the file out.
        hash.string()
            .filter(|hash| *hash == sha256(payload.raw()) || *hash == sha256(&payload.compact()))
    })?;
    Ok((envelope, payload))
}

fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().fold(String::with_capacity(64), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

/// A queued message.
#[derive(Clone, Debug)]
pub(super) struct Letter {
    pub(super) to: Identity,
    pub(super) sender: Identity,
    /// The sender's Session and its Message, as JSON.
    pub(super) from: String,
    pub(super) message: String,
    pub(super) late: bool,
    pub(super) queued_ms: u64,
}

impl Letter {
    pub(super) fn size(&self) -> usize {
        self.from.len() + self.message.len()
    }

    pub(super) fn record(&self) -> String {
        let payload = Json::object()
            .number("queuedAt", self.queued_ms)
            .raw("to", &Json::encode(&self.to))
            .raw("sender", &Json::encode(&self.sender))
            .boolean("late", self.late)
            .raw("from", &self.from)
            .raw("message", &self.message);
        seal(|envelope| envelope, &payload.finish())
    }
}

pub(super) fn mail_path(number: u64) -> String {
    format!("{MAIL_FOLDER}/{number:020}.json")
}

pub(super) fn read_mail(name: &str, contents: &[u8]) -> Result<(u64, Letter), RecordError> {
    let number = name.strip_suffix(".json").and_then(|number| number.parse().ok());
    let number = number
        .filter(|&number| number < 1 << 53 && mail_path(number) == format!("{MAIL_FOLDER}/{name}"));
    let payload = unseal(contents)?.1.object().ok_or(Malformed("payload"))?;
    let letter = Letter {
        to: payload.need("to", decode)?,
        sender: payload.need("sender", decode)?,
        from: payload.need("from", Value::object)?.raw().into(),
        message: payload.need("message", Value::object)?.raw().into(),
        late: payload.flag("late"),
        queued_ms: payload.need("queuedAt", Value::integer)?,
    };
    Ok((number.ok_or(Malformed("file name"))?, letter))
}

/// A namespace's state.
#[derive(Clone, Debug)]
pub(super) struct State {
    pub(super) revision: u64,
    pub(super) updated_ms: u64,
    /// The client's own bytes, since the hash is of those.
    pub(super) payload: String,
}

impl State {
    pub(super) fn record(&self, key: &str) -> String {
        let fields = |envelope: Json| {
            envelope
                .string("namespace", key)
                .number("revision", self.revision)
                .number("updatedAt", self.updated_ms)
        };
        seal(fields, &self.payload)
    }
}

pub(super) fn state_key(scope: &str, namespace: &str) -> String {
    if scope.is_empty() {
        namespace.into()
    } else {
        Json::encode(&["scope", &sha256(scope), namespace])
    }
}

pub(super) fn state_path(key: &str) -> String {
    format!("{STATE_FOLDER}/{}.json", sha256(key))
}

/// Reads the file `name` of the state folder, or its backup.
pub(super) fn read_state(name: &str, contents: &[u8]) -> Result<(String, State), RecordError> {
    let (envelope, payload) = unseal(contents)?;
    let path = format!("{STATE_FOLDER}/{name}");
    let key =
        envelope.need("namespace", |key| key.string().filter(|key| state_path(key) == path))?;
    let revision = envelope.need("revision", Value::integer)?;
    let updated_ms = envelope.need("updatedAt", Value::number)? as u64;
    Ok((key.into(), State { revision, updated_ms, payload: payload.compact() }))
}

/// The path and contents of pi's file for an ask.
pub(super) fn pending_ask(
    [asker, target]: [&Identity; 2],
    ask: &WireMessage<'_>,
    now_ms: u64,
    timeout: Duration,
) -> (String, String) {
    let mut path = format!("{ASKS_FOLDER}/");
    if !asker.scope.is_empty() {
        path.extend([&sha256(&asker.scope), "-"]);
    }
    // As JavaScript's `encodeURIComponent`.
    for byte in ask.id.bytes() {
        match byte.is_ascii_alphanumeric() || b"-_.!~*'()".contains(&byte) {
            true => path.push(byte.into()),
            false => _ = write!(path, "%{byte:02X}"),
        }
    }
    let party = |who: &Identity| {
        Json::object().string("sessionId", &who.id).raw("name", &Json::encode(&who.name)).finish()
    };
    let contents = Json::object()
        .string("askId", &ask.id)
        .string("messageId", &ask.id)
        .raw("asker", &party(asker))
        .raw("target", &party(target))
        .raw("question", ask.text.raw())
        .number("createdAt", now_ms)
        .number("expiresAt", now_ms.saturating_add(timeout.as_millis() as u64));
    (path + ".json", contents.finish())
}

impl Router {
    /// The contents of [`ABSENT_FILE`], so that the next broker takes mail for today's sessions.
    pub fn absent_record(&self, now: Now) -> String {
        let lasting = self.roster.members().filter(|member| !member.identity().one_shot);
        let sessions = lasting.map(|member| {
            let left_ms = if member.stay.is_some() { now.unix_ms } else { member.left_ms };
            Json::object()
                .number("leftAt", left_ms)
                .raw("session", &Json::encode(member.identity()))
                .finish()
        });
        let mut sessions: Vec<_> = sessions.collect();
        sessions.sort();
        seal(|envelope| envelope, &Json::object().array("sessions", sessions).finish())
    }

    /// Takes back [`ABSENT_FILE`]. Call it before restoring mail.
    pub fn restore_absent(&mut self, contents: &[u8]) -> Result<(), RecordError> {
        let payload = unseal(contents)?.1.object().ok_or(Malformed("payload"))?;
        for entry in payload.need("sessions", Value::array)? {
            let entry = entry.object().ok_or(Malformed("sessions"))?;
            self.enrol(&entry.need("session", decode)?, entry.need("leftAt", Value::integer)?);
        }
        Ok(())
    }
}
