//! From what a sender wrote to a session in its scope.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Bound;

use uuid::Uuid;

use super::failure::Failure;
use super::roster::{Identity, clip, fold};
use super::{Router, limits};
use crate::{SessionId, closest_name};

impl Router {
    /// By exact id; then by name and by the start of an id among the connected; then the same among
    /// those who have left. A one-shot client is found by its exact id alone.
    pub(super) fn resolve(&self, sender: SessionId, to: &str) -> Result<SessionId, Failure> {
        let scope = self.roster.scope_of(sender);
        if let Some(&id) = scope.ids.get(to).filter(|&&id| self.is_addressable(id)) {
            return Ok(id);
        }
        let named = scope.names.get(&fold(to)).map_or(&[][..], Vec::as_slice);
        for connected in [true, false] {
            let fits = |&id: &SessionId| {
                let member = &self.roster[id];
                member.stay.is_some() == connected
                    && !member.identity().one_shot
                    && self.is_addressable(id)
            };
            if !connected && let Some(latest) = self.latest_run(named.iter().copied().filter(fits))
            {
                return Ok(latest);
            }
            let from_here = scope.ids.range::<str, _>((Bound::Included(to), Bound::Unbounded));
            let prefixed = from_here.take_while(|(id, _)| !to.is_empty() && id.starts_with(to));
            let mut by_name = named.iter().copied().filter(fits);
            // A name such as `a` starts one random id in sixteen, which our clients never mean.
            let by_chance = |id: &str| {
                to.len() < 4
                    && self.roster[sender].identity().unwedge
                    && Uuid::try_parse(id).is_ok()
            };
            let mut by_prefix =
                prefixed.filter(|(id, _)| !by_chance(id)).map(|(_, &id)| id).filter(fits);
            let candidates: [&mut dyn Iterator<Item = SessionId>; 2] =
                [&mut by_name, &mut by_prefix];
            for matches in candidates {
                match (matches.next(), matches.next()) {
                    (Some(only), None) => return Ok(only),
                    (Some(_), _) => {
                        return Err(Failure::Ambiguous {
                            to: clip(to, limits::ID).into(),
                            connected,
                        });
                    }
                    (None, _) => {}
                }
            }
        }
        let names =
            scope.listed.values().filter_map(|&id| self.roster[id].identity().name.as_deref());
        Err(Failure::NotFound { suggestion: closest_name(to, names).map(String::from) })
    }

    /// The last to leave, if these absent sessions are all runs of one of our commands, which take a
    /// new id at each start. Otherwise a name would be ambiguous once its `serve` had run twice.
    fn latest_run(&self, mut absent: impl Iterator<Item = SessionId> + Clone) -> Option<SessionId> {
        let latest = absent.clone().max_by_key(|&id| (self.roster[id].left_ms, id))?;
        let same = |who: &Identity| who.unwedge && who.is_namesake(self.roster[latest].identity());
        absent.all(|id| same(self.roster[id].identity())).then_some(latest)
    }

    /// The connected session with exactly this id, if its epoch is still this one.
    pub(super) fn resolve_exactly(
        &self,
        sender: SessionId,
        id: &str,
        epoch: &str,
    ) -> Result<SessionId, Failure> {
        let found = self.roster.scope_of(sender).ids.get(id);
        match found.and_then(|&id| Some((id, self.roster.stay(id)?))) {
            Some((id, stay)) if stay.epoch == epoch => Ok(id),
            Some(_) => Err(Failure::Rebound),
            None => Err(Failure::NotFound { suggestion: None }),
        }
    }

    /// The one connected session that has an absent session's name and folder.
    pub(super) fn heir(&self, absent: SessionId) -> Option<SessionId> {
        let mut heirs = self.roster.namesakes(absent).filter(|&id| self.roster.stay(id).is_some());
        heirs.next().filter(|_| heirs.next().is_none())
    }

    pub(super) fn is_addressable(&self, id: SessionId) -> bool {
        let member = &self.roster[id];
        member.stay.is_some() || !self.is_past_absence(member.left_ms)
    }

    pub(super) fn is_past_absence(&self, since_ms: u64) -> bool {
        u128::from(self.now.unix_ms.saturating_sub(since_ms)) >= limits::ABSENCE.as_millis()
    }
}

/// A folder without `.`, `..` and spare slashes. Only the driver can see through its symlinks.
pub(super) fn tidy_folder(cwd: &str) -> String {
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
