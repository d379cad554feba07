//! What sessions are doing besides their waits, as other processes report it.
//!
//! An activity is only shown, and never enters the ledger. It must not outlast what it tells of:
//!
//! | Kind | Reported by | Ends |
//! | --- | --- | --- |
//! | Shell, slot | A process that lives as long as the command | With that reporter's connection |
//! | Permission | A hook, which exits at once | At the agent's next *sign of life*, or when it leaves |
//!
//! No client says that a person has answered a permission dialog. So anything that shows the agent to be
//! going on counts as a sign of life: another hook, a new shell command, or a request of its own.

use alloc::collections::BTreeMap;
use alloc::string::String;
use core::time::Duration;

use unwedge_core::{Activity, ActivityKind, Instant, SessionId};

use super::roster::Roster;
use crate::frame::SetActivity;
use crate::limits::{self, truncate_to_bytes};

/// About 35 years. An age goes on growing, and clients refuse a graph with a number past 2^53.
const MAX_AGE_MS: u64 = 1 << 40;

#[derive(Clone, Debug)]
struct Entry {
    /// The session that the activity is about.
    subject: SessionId,
    kind: ActivityKind,
    text: String,
    pool: Option<String>,
    reported_at: Instant,
    /// How long it had gone on by then. It may have begun before this broker's clock did.
    age_then: Duration,
}

impl Entry {
    fn age(&self, now: Instant) -> Duration {
        self.age_then.saturating_add(now.duration_since(self.reported_at))
    }
}

/// The activities of all scopes.
///
/// # Invariants
///
/// - Each key of both maps is a connected session. So there are at most two entries for each.
#[derive(Clone, Debug, Default)]
pub(crate) struct Activities {
    /// By the session that has reported each.
    commands: BTreeMap<SessionId, Entry>,
    /// By the agent that waits.
    permissions: BTreeMap<SessionId, Entry>,
}

impl Activities {
    /// Takes a report about `subject`. Both sessions must be connected.
    pub(crate) fn set(
        &mut self,
        now: Instant,
        reporter: SessionId,
        subject: SessionId,
        report: &SetActivity,
    ) {
        let Some(kind) = report.kind else {
            self.note_sign_of_life(subject);
            return;
        };
        let bounded = |text: &str| String::from(truncate_to_bytes(text, limits::ID));
        let entry = Entry {
            subject,
            kind,
            text: bounded(&report.text),
            pool: report.pool.as_deref().map(bounded),
            reported_at: now,
            age_then: Duration::from_millis(report.age_ms.min(MAX_AGE_MS)),
        };

        if kind == ActivityKind::Permission {
            self.permissions.insert(subject, entry);
            return;
        }
        // A command that is older than the dialog runs in the background, and says nothing about it.
        if self.permissions.get(&subject).is_some_and(|dialog| dialog.age(now) >= entry.age_then) {
            self.note_sign_of_life(subject);
        }
        self.commands.insert(reporter, entry);
    }

    pub(crate) fn note_sign_of_life(&mut self, session: SessionId) {
        self.permissions.remove(&session);
    }

    pub(crate) fn disconnect(&mut self, session: SessionId) {
        self.commands.remove(&session);
        self.permissions.remove(&session);
    }

    /// The activities of the connected sessions in a scope.
    pub(crate) fn in_scope(
        &self,
        now: Instant,
        roster: &Roster,
        scope: &str,
    ) -> impl Iterator<Item = Activity> {
        self.permissions.values().chain(self.commands.values()).filter_map(move |entry| {
            let identity = roster.connected(entry.subject)?.identity;
            if identity.scope != scope {
                return None;
            }
            let Entry { kind, text, pool, .. } = entry.clone();
            Some(Activity::new(identity.id.clone(), kind, text, pool, entry.age(now)))
        })
    }

    pub(crate) fn assert_invariants(&self, roster: &Roster) {
        for &session in self.commands.keys().chain(self.permissions.keys()) {
            assert!(roster.connected(session).is_some(), "an activity outlasts its connection");
        }
    }
}
