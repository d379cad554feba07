//! The protocol's Session object.

use serde::Serializer;
use serde_json::value::RawValue;
use unwedge_core::SessionInfo;

use super::json::{Malformed, Object, Raw, Text, encode};
use super::reader::{decode, field};
use crate::prelude::*;

/// A session as our client registers it.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewSession {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub cwd: String,
    pub model: String,
    pub pid: u32,
    pub started_at: u64,
    pub last_activity: u64,
}

/// A field that a client sets.
struct Field(&'static str, Type);

enum Type {
    String,
    Number,
    Boolean,
    /// A number that `null` clears.
    Gauge,
}

const FIELDS: [Field; 13] = [
    Field("name", Type::String),
    Field("runtimeFallbackAlias", Type::Boolean),
    Field("cwd", Type::String),
    Field("model", Type::String),
    Field("pid", Type::Number),
    Field("startedAt", Type::Number),
    Field("lastActivity", Type::Number),
    Field("status", Type::String),
    Field("tmuxPane", Type::String),
    Field("herdrPaneId", Type::String),
    Field("contextPct", Type::Gauge),
    Field("contextTokens", Type::Gauge),
    Field("contextWindow", Type::Gauge),
];
const REQUIRED: [&str; 5] = ["cwd", "model", "pid", "startedAt", "lastActivity"];
/// Those that `presence` cannot change.
const FIXED: [&str; 6] = ["cwd", "pid", "startedAt", "lastActivity", "tmuxPane", "herdrPaneId"];

impl Field {
    /// Its value in `given`, or else `old`.
    fn read<'a>(&self, given: &Object<'a>, old: Option<Raw<'a>>) -> Result<Entry<'a>, Malformed> {
        let Self(name, kind) = self;
        let value = match (kind, given.get(name)) {
            (_, None) => Ok(old),
            (Type::Gauge, Some(Raw("null"))) => Ok(None),
            (Type::String, Some(value)) => Text::try_from(value).map(|_| Some(value)),
            (Type::Number | Type::Gauge, Some(value)) => decode::<f64>(value).map(|_| Some(value)),
            (Type::Boolean, Some(value)) => decode::<bool>(value).map(|_| Some(value)),
        };
        let value = value.ok().filter(|value| value.is_some() || !REQUIRED.contains(name));
        Ok((name, value.ok_or(Malformed(name))?))
    }
}

type Entry<'a> = (&'static str, Option<Raw<'a>>);

/// An object of the entries that have a value.
struct Entries<'a>(Vec<Entry<'a>>);

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().filter_map(|&(name, value)| Some((name, value?))))
    }
}

/// A session as others see it, kept as finished JSON because it goes out with every message.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Profile(Box<RawValue>);

impl Profile {
    /// From the `session` of a `register`. Fields that we cannot check are left out.
    pub(crate) fn new(session: &Object<'_>, id: &str, epoch: &str) -> Result<Self, Malformed> {
        let (id, epoch) = (encode(id), encode(epoch));
        let mut entries = Vec::from([("id", Some(Raw(&id)))]);
        for field in &FIELDS {
            entries.push(field.read(session, None)?);
        }
        entries.extend([("endpointEpoch", Some(Raw(&epoch))), ("trustedLocal", Some(Raw("true")))]);
        Self::from_json(encode(&Entries(entries)))
    }

    /// The profile after a `presence`, and whether anything but its time has changed.
    pub(crate) fn updated(&self, with: &Object, now_ms: u64) -> Result<(Self, bool), Malformed> {
        let (old, now) = (self.object()?, encode(&now_ms));
        let live = FIELDS.iter().filter(|Field(name, _)| !FIXED.contains(name));
        let read = |field: &Field| field.read(with, old.get(field.0));
        let mut entries = live.map(read).collect::<Result<Vec<_>, _>>()?;
        let changed = entries.iter().any(|&(name, value)| value != old.get(name));
        entries.push(("lastActivity", Some(Raw(&now))));
        let names: Vec<_> = entries.iter().map(|&(name, _)| name).collect();
        Ok((Self::from_json(old.edit(&names, &Entries(entries)))?, changed))
    }

    /// The profile under another name.
    pub(crate) fn renamed(&self, name: &str) -> Result<Self, Malformed> {
        let change = encode(&Entries(Vec::from([("name", Some(Raw(&encode(name))))])));
        let last_activity: f64 = field(&self.object()?, "lastActivity")?;
        Ok(self.updated(&Object::parse(&change)?, last_activity as u64)?.0)
    }

    /// What our client keeps of it.
    pub(crate) fn info(&self, one_shot: bool) -> Result<SessionInfo, Malformed> {
        let session = self.object()?;
        let peer = Peer::new(field(&session, "id")?, field(&session, "name").ok(), one_shot);
        let texts = ["cwd", "model", "status"].map(|name| field(&session, name).ok());
        Ok(SessionInfo::new(peer, texts, field(&session, "pid").ok()))
    }

    pub(crate) fn object(&self) -> Result<Object<'_>, Malformed> {
        Object::parse(self.0.get())
    }

    pub(crate) fn size(&self) -> usize {
        self.0.get().len()
    }

    fn from_json(json: String) -> Result<Self, Malformed> {
        RawValue::from_string(json).map(Self).map_err(|_| Malformed("session"))
    }
}
