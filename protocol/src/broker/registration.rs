//! A `register` frame that has proved valid.

use super::connections::CloseReason;
use crate::frame::{
    Dialect, Malformed, Object, Profile, RECEIPTS_FEATURE, Register, decode, field, has_feature,
};
use crate::limits::{self, check_id, clip};
use crate::pi::{Capability, capabilities};
use crate::prelude::*;
use crate::session::{Confirms, Identity, Receipts, Uuids};

#[derive(Clone, Debug)]
pub(super) struct Registration {
    pub(super) identity: Identity,
    pub(super) profile: Profile,
    /// Tells it from the session's other registrations.
    pub(super) epoch: String,
    pub(super) extensions: Vec<Capability>,
    pub(super) confirms: Confirms,
}

impl Registration {
    /// `is_lasting` tells whether an id in a scope is that of a session that is not one-shot.
    pub(super) fn new(
        frame: &Object,
        is_lasting: impl Fn(&str, &str) -> bool,
        uuids: &mut Uuids,
    ) -> Result<Self, CloseReason> {
        let receipts =
            if has_feature(frame, RECEIPTS_FEATURE) { Receipts::OnRead } else { Receipts::Never };
        let (dialect, frame) = (Dialect::of(frame), decode::<Register>(frame)?);
        let one_shot = dialect == Dialect::Unwedge && frame.one_shot.0 == Some(true);
        let session = Object::parse(frame.session.0).map_err(|_| Malformed("session"))?;
        let scope = String::from(frame.scope_id.unwrap_or_default().trim());
        let may_resume = |id: &str| frame.resume.0 == Some(true) && !is_lasting(&scope, id);
        let id = match frame.session_id {
            Some(id) if id.trim().is_empty() => return Err(Malformed("sessionId").into()),
            // A one-shot client must never take over a session, or its mailbox.
            Some(id) if !one_shot || may_resume(&id) => id,
            _ => uuids.next(),
        };
        check_id("sessionId", &id).and(check_id("scopeId", &scope)).map_err(CloseReason::Limit)?;
        let epoch = uuids.next();
        let mut profile = Profile::new(&session, &id, &epoch)?;
        if let Some(label) = frame.label.filter(|_| one_shot) {
            profile = profile.renamed(clip(&label, limits::ID))?;
        }
        let folder = tidy_folder(&field::<String>(&session, "cwd")?);
        let identity = Identity { scope, id, folder, dialect, one_shot, ..Identity::default() };
        let extensions = session.get("extensions").map_or(Ok(Vec::new()), capabilities)?;
        let confirms = match dialect {
            Dialect::Unwedge => Confirms::ByAck(receipts),
            Dialect::Stock if field(&session, "acknowledgesReceipts") == Ok(true) => {
                Confirms::ByReceipt
            }
            Dialect::Stock => Confirms::Never,
        };
        Ok(Self { identity: identity.named_as(&profile), profile, epoch, extensions, confirms })
    }
}

/// A folder without `.`, `..` and spare slashes. Only the driver can see through its symlinks.
fn tidy_folder(cwd: &str) -> String {
    let absolute = cwd.starts_with('/');
    let mut parts = Vec::new();
    for part in clip(cwd, 4 * limits::ID).split('/') {
        match part {
            "" | "." => {}
            ".." if absolute || parts.last().is_some_and(|&last| last != "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    String::from(if absolute { "/" } else { "" }) + &parts.join("/")
}
