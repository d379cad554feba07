//! The protocol's Session object, which we call a profile: what others see of a session.
//!
//! A client gives its fields in `register`, and changes some of them with `presence`. The broker
//! keeps only the fields that it knows, and checks their types, since pi's client disconnects on a
//! profile in which one is wrong.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use unwedge_core::{Peer, SessionDetails, SessionInfo};

use super::deserializer::{decode, field};
use super::json::{Malformed, Raw, Text, encode};
use super::object::Object;

/// The fields of a profile that our client registers with.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewSession {
    /// The name by which others reach the session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its working folder.
    pub cwd: String,
    /// What lists show as its model.
    pub model: String,
    /// Its process id.
    pub pid: u32,
    /// When it started.
    pub started_at: u64,
    /// When it last did something.
    pub last_activity: u64,
}

/// A session as others see it. It is kept as finished JSON, because it goes out with every message
/// that the session sends.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Profile(Box<RawValue>);

impl Profile {
    /// The profile for the `session` of a `register`. The broker chooses `id` and `epoch`; the
    /// epoch tells this registration from others with the same id.
    pub(crate) fn new(session: &Object<'_>, id: &str, epoch: &str) -> Result<Self, Malformed> {
        let id = encode(id);
        let epoch = encode(epoch);

        let mut entries = vec![Entry::new("id", &id)];
        for field in &CLIENT_FIELDS {
            entries.push(Entry { name: field.name, value: field.read(session, None)? });
        }
        entries.push(Entry::new("endpointEpoch", &epoch));
        // This is pi-intercom's field. It is always true, as only the broker's own user can
        // connect.
        entries.push(Entry::new("trustedLocal", "true"));
        Self::from_json(encode(&Entries(&entries)))
    }

    /// The profile after a `presence` frame, and whether anything but `lastActivity` has changed.
    pub(crate) fn updated(
        &self,
        presence: &Object,
        now_ms: u64,
    ) -> Result<(Self, bool), Malformed> {
        let old = self.object()?;
        let now = encode(&now_ms);

        let mut entries = Vec::new();
        let mut has_changed = false;
        for field in CLIENT_FIELDS.iter().filter(|field| !field.is_fixed) {
            let old_value = old.get(field.name);
            let value = field.read(presence, old_value)?;
            has_changed |= value != old_value;
            entries.push(Entry { name: field.name, value });
        }
        entries.push(Entry::new("lastActivity", &now));

        let replaced: Vec<&str> = entries.iter().map(|entry| entry.name).collect();
        let profile = Self::from_json(old.edit(&replaced, &Entries(&entries)))?;
        Ok((profile, has_changed))
    }

    /// The same profile under another name.
    pub(crate) fn renamed(&self, name: &str) -> Result<Self, Malformed> {
        // This acts as a `presence` with only a name. Giving the old `lastActivity` as the present
        // time keeps that field, since the session itself has done nothing.
        let presence = encode(&Entries(&[Entry::new("name", &encode(name))]));
        let last_activity: f64 = field(&self.object()?, "lastActivity")?;
        let (profile, _) = self.updated(&Object::parse(&presence)?, last_activity as u64)?;
        Ok(profile)
    }

    /// The parts that our client shows to its user. Only the id has to be there: any other field
    /// that is missing or has the wrong type is `None`. Those only describe the session, and are no
    /// reason to drop its message.
    pub(crate) fn info(&self, one_shot: bool) -> Result<SessionInfo, Malformed> {
        let session = self.object()?;
        let peer = Peer::from_parts(field(&session, "id")?, field(&session, "name").ok(), one_shot);
        let details = SessionDetails {
            cwd: field(&session, "cwd").ok(),
            model: field(&session, "model").ok(),
            status: field(&session, "status").ok(),
            pid: field(&session, "pid").ok(),
        };
        Ok(SessionInfo::new(peer, details))
    }

    /// The profile's fields. This fails only if the profile is no JSON object, which can happen to
    /// one that was read from a file or sent by another broker.
    pub(crate) fn object(&self) -> Result<Object<'_>, Malformed> {
        Object::parse(self.0.get())
    }

    /// The bytes of its JSON.
    pub(crate) fn size(&self) -> usize {
        self.0.get().len()
    }

    fn from_json(json: String) -> Result<Self, Malformed> {
        RawValue::from_string(json).map(Self).map_err(|_| Malformed("session"))
    }
}

/// The fields of a profile that its client sets, in the order in which they are written.
const CLIENT_FIELDS: [ClientField; 13] = [
    ClientField::new("name", Type::String),
    // True if the name was generated, and not chosen by a user.
    ClientField::new("runtimeFallbackAlias", Type::Boolean),
    ClientField::new("cwd", Type::String).required().fixed(),
    ClientField::new("model", Type::String).required(),
    ClientField::new("pid", Type::Number).required().fixed(),
    ClientField::new("startedAt", Type::Number).required().fixed(),
    // After registration, the broker sets this itself at each `presence`.
    ClientField::new("lastActivity", Type::Number).required().fixed(),
    ClientField::new("status", Type::String),
    // Where the agent's terminal is, in the multiplexers that pi knows.
    ClientField::new("tmuxPane", Type::String).fixed(),
    ClientField::new("herdrPaneId", Type::String).fixed(),
    // How full the model's context is.
    ClientField::new("contextPct", Type::ClearableNumber),
    ClientField::new("contextTokens", Type::ClearableNumber),
    ClientField::new("contextWindow", Type::ClearableNumber),
];

/// The rules for one field of a profile.
struct ClientField {
    name: &'static str,
    value_type: Type,
    /// Whether a `register` must have it.
    is_required: bool,
    /// Whether a `presence` leaves it as it is.
    is_fixed: bool,
}

impl ClientField {
    const fn new(name: &'static str, value_type: Type) -> Self {
        Self { name, value_type, is_required: false, is_fixed: false }
    }

    const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    const fn fixed(self) -> Self {
        Self { is_fixed: true, ..self }
    }

    /// The field's value once a client has sent `given`. If `given` lacks it, that is `old`.
    fn read<'a>(
        &self,
        given: &Object<'a>,
        old: Option<Raw<'a>>,
    ) -> Result<Option<Raw<'a>>, Malformed> {
        match given.get(self.name) {
            None if self.is_required && old.is_none() => Err(Malformed(self.name)),
            None => Ok(old),
            Some(Raw("null")) if self.value_type == Type::ClearableNumber => Ok(None),
            Some(value) if self.value_type.accepts(value) => Ok(Some(value)),
            Some(_) => Err(Malformed(self.name)),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Type {
    String,
    Boolean,
    Number,
    /// A number, or `null` to remove the field.
    ClearableNumber,
}

impl Type {
    fn accepts(self, value: Raw<'_>) -> bool {
        match self {
            Self::String => Text::try_from(value).is_ok(),
            Self::Boolean => decode::<bool>(value).is_ok(),
            Self::Number | Self::ClearableNumber => decode::<f64>(value).is_ok(),
        }
    }
}

/// A field of a profile that is being written. One without a value is left out.
struct Entry<'a> {
    name: &'static str,
    value: Option<Raw<'a>>,
}

impl<'a> Entry<'a> {
    fn new(name: &'static str, json: &'a str) -> Self {
        Self { name, value: Some(Raw(json)) }
    }
}

/// Serializes as an object of the entries that have a value.
struct Entries<'a>(&'a [Entry<'a>]);

impl Serialize for Entries<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        for entry in self.0 {
            if let Some(value) = &entry.value {
                object.serialize_entry(entry.name, value)?;
            }
        }
        object.end()
    }
}
