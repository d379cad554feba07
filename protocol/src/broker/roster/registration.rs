//! Checks a `register` frame, and works out who the new session is.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::Roster;
use crate::broker::connections::CloseReason;
use crate::broker::identity::{Confirmation, Identity, MAX_FOLDER_BYTES, Receipts, UuidSource};
use crate::frame::{
    Dialect, Malformed, Object, Profile, RECEIPTS_FEATURE, Register, decode, field, has_feature,
};
use crate::limits::{self, check_id, truncate_to_bytes};
use crate::pi::{Capability, parse_capabilities};

/// A `register` frame that has proved valid.
#[derive(Clone, Debug)]
pub(crate) struct Registration {
    pub(crate) identity: Identity,
    pub(crate) profile: Profile,
    /// Tells this registration from the session's other ones.
    pub(crate) epoch: String,
    /// The namespaces of the extension bus that it joins.
    pub(crate) extensions: Vec<Capability>,
    pub(crate) confirms: Confirmation,
}

impl Registration {
    pub(crate) fn parse(
        frame: &Object,
        roster: &Roster,
        uuids: &mut UuidSource,
    ) -> Result<Self, CloseReason> {
        let dialect = Dialect::of(frame);
        let register: Register = decode(frame)?;
        let session = Object::parse(register.session.0).map_err(|_| Malformed("session"))?;

        let scope = register.scope_id.as_deref().unwrap_or_default().trim();
        // `oneShot` and `resume` are unwedge's own fields. A value of the wrong type counts as
        // absent, as in a `send` (see `SendRequest::parse`).
        let one_shot = dialect == Dialect::Unwedge && register.one_shot.0 == Some(true);
        // A one-shot client gets a new id, whichever it asks for, unless it is reconnecting.
        let id = match &register.session_id {
            Some(id) if id.trim().is_empty() => return Err(Malformed("sessionId").into()),
            Some(id) if !one_shot || may_resume(&register, roster, scope, id) => id.clone(),
            _ => uuids.next(),
        };
        check_id("sessionId", &id).map_err(CloseReason::Limit)?;
        check_id("scopeId", scope).map_err(CloseReason::Limit)?;

        let epoch = uuids.next();
        let mut profile = Profile::new(&session, &id, &epoch)?;
        if one_shot && let Some(label) = &register.label {
            profile = profile.renamed(truncate_to_bytes(label, limits::ID))?;
        }

        let folder = normalize_folder(&field::<String>(&session, "cwd")?);
        let unnamed =
            Identity { scope: scope.into(), id, folder, dialect, one_shot, ..Identity::default() };
        let identity = unnamed.with_name_from(&profile);

        let extensions = match session.get("extensions") {
            Some(list) => parse_capabilities(list)?,
            None => Vec::new(),
        };
        let confirms = promised_confirmation(dialect, frame, &session);
        Ok(Self { identity, profile, epoch, extensions, confirms })
    }
}

/// Whether a one-shot client may have the `id` that it asks for, as it does after a reconnect. It
/// must never take over an ordinary session, or that session's mailbox.
fn may_resume(register: &Register, roster: &Roster, scope: &str, id: &str) -> bool {
    register.resume.0 == Some(true)
        && roster.find_by_id(scope, id).is_none_or(|known| roster.is_one_shot(known))
}

/// How a client will confirm the messages that it gets. `session` is the Session object of its
/// `register` frame.
fn promised_confirmation(dialect: Dialect, frame: &Object, session: &Object) -> Confirmation {
    if dialect == Dialect::Unwedge {
        let sends_receipts = has_feature(frame, RECEIPTS_FEATURE);
        Confirmation::ByAck(if sends_receipts { Receipts::OnRead } else { Receipts::Never })
    } else if field(session, "acknowledgesReceipts") == Ok(true) {
        Confirmation::ByReceipt
    } else {
        Confirmation::Never
    }
}

/// A folder's path without `.`, `..` and spare slashes. Resolving its symlinks takes a disk job.
fn normalize_folder(cwd: &str) -> String {
    let is_absolute = cwd.starts_with('/');
    let mut parts = Vec::new();
    for part in truncate_to_bytes(cwd, MAX_FOLDER_BYTES).split('/') {
        // A relative path keeps its leading `..`, and the root is its own parent.
        let can_go_up = is_absolute || parts.last().is_some_and(|&last| last != "..");
        match part {
            "" | "." => {}
            ".." if can_go_up => {
                parts.pop();
            }
            _ => parts.push(part),
        }
    }

    let path = parts.join("/");
    if is_absolute { format!("/{path}") } else { path }
}
