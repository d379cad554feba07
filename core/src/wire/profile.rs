//! The protocol's Session object.

use alloc::string::String;

use super::{Json, Malformed, Object, Value};

#[derive(Clone, Copy)]
enum Type {
    String,
    Number,
    Boolean,
    /// A number that `null` clears.
    Gauge,
}

/// A field that a client sets.
struct Field {
    name: &'static str,
    kind: Type,
    required: bool,
    /// Whether `presence` may change it.
    live: bool,
}

const FIELDS: [Field; 12] = {
    const fn field(name: &'static str, kind: Type, required: bool, live: bool) -> Field {
        Field { name, kind, required, live }
    }
    [
        field("name", Type::String, false, true),
        field("runtimeFallbackAlias", Type::Boolean, false, true),
        field("cwd", Type::String, true, false),
        field("model", Type::String, true, true),
        field("pid", Type::Number, true, false),
        field("startedAt", Type::Number, true, false),
        field("lastActivity", Type::Number, true, false),
        field("status", Type::String, false, true),
        field("tmuxPane", Type::String, false, false),
        field("contextPct", Type::Gauge, false, true),
        field("contextTokens", Type::Gauge, false, true),
        field("contextWindow", Type::Gauge, false, true),
    ]
};

impl Field {
    /// The value to store, which is none for a cleared gauge.
    fn check<'a>(&self, value: Value<'a>) -> Result<Option<Value<'a>>, Malformed> {
        let good = match self.kind {
            Type::Gauge if value.is_null() => return Ok(None),
            Type::String => value.quoted().is_some(),
            Type::Number | Type::Gauge => value.number().is_some(),
            Type::Boolean => value.boolean().is_some(),
        };
        good.then_some(Some(value)).ok_or(Malformed(self.name))
    }
}

/// A session as others see it, kept as finished JSON because it goes out with every message.
#[derive(Clone, Debug)]
pub(crate) struct Profile(String);

impl Profile {
    /// From the `session` of a `register`. Fields that we cannot check are left out.
    pub(crate) fn new(session: &Object<'_>, id: &str, epoch: &str) -> Result<Self, Malformed> {
        let mut out = Json::object().string("id", id);
        for field in &FIELDS {
            let value =
                session.get(field.name).map(|value| field.check(value)).transpose()?.flatten();
            if field.required && value.is_none() {
                return Err(Malformed(field.name));
            }
            out = out.maybe(field.name, value.map(Value::raw), Json::raw);
        }
        Ok(Self(out.string("endpointEpoch", epoch).boolean("trustedLocal", true).finish()))
    }

    /// The profile after a `presence`, and whether anything but its time has changed.
    pub(crate) fn updated(
        &self,
        presence: &Object<'_>,
        now_ms: u64,
    ) -> Result<(Self, bool), Malformed> {
        let old = self.fields();
        let live = || FIELDS.iter().filter(|field| field.live);
        let fixed = |name: &str| name != "lastActivity" && live().all(|field| field.name != name);
        let (mut out, mut changed) = (Json::object().copy(&old, fixed), false);
        for field in live() {
            let before = old.get(field.name);
            let after = presence.get(field.name).map_or(Ok(before), |value| field.check(value))?;
            changed |= after != before;
            out = out.maybe(field.name, after.map(Value::raw), Json::raw);
        }
        Ok((Self(out.number("lastActivity", now_ms).finish()), changed))
    }

    pub(crate) fn json(&self) -> &str {
        &self.0
    }

    pub(crate) fn fields(&self) -> Object<'_> {
        Object::parse(&self.0).expect("a profile is written as an object")
    }
}
