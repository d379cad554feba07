//! The slots that are kept for holders whose connection has ended, and who may still be at work.
//!
//! One with a lease is kept until that is unlocked. Any other is kept for [`RECLAIM_TIME`], in which
//! its holder notices the loss and stops.

use unwedge_core::WaitId;

use super::key::Key;
use crate::frame::Lease;
use crate::limits::RECLAIM_TIME;
use crate::prelude::*;
use crate::store::{Disk, Done, Job, JobId, JobResult};

/// The pauses between looks at a lease. A holder that was killed is gone within the first few.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// A slot in the ledger, where an idle stand-in holds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub(super) claim: WaitId,
    pub(super) stand_in: SessionId,
}

#[derive(Clone, Debug)]
struct Entry {
    slot: Slot,
    lease: Option<Lease>,
    /// When it passes on, if it has no lease.
    until: Instant,
}

#[derive(Clone, Debug)]
struct Watch {
    slots: BTreeSet<Key>,
    pause: Duration,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Kept {
    slots: BTreeMap<Key, Entry>,
    holders: Map<SessionId, SessionId>,
    /// Of the slots without a lease.
    deadlines: BTreeSet<(Instant, Key)>,
    /// Each has either a look that is planned, or a job.
    watches: BTreeMap<Lease, Watch>,
    looks: BTreeSet<(Instant, Lease)>,
    jobs: BTreeMap<JobId, Lease>,
    /// The slots that are to pass on now.
    freed: VecDeque<(Key, Slot)>,
}

impl Kept {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn get(&self, key: &Key) -> Option<Slot> {
        self.slots.get(key).map(|entry| entry.slot)
    }

    pub(super) fn has_any_of(&self, session: SessionId) -> bool {
        Key::all_of(session, &self.slots).next().is_some()
    }

    /// The session that a stand-in holds a slot for. Any other is its own.
    pub(super) fn holder(&self, actor: SessionId) -> SessionId {
        self.holders.get(&actor).copied().unwrap_or(actor)
    }

    /// Whether any holder was lost so lately that it may be about to return.
    pub(super) fn expects_a_holder(&self, now: Instant) -> bool {
        self.slots.values().any(|entry| now < entry.until)
    }

    pub(super) fn insert(&mut self, now: Instant, key: Key, slot: Slot, lease: Option<Lease>) {
        let until = now + RECLAIM_TIME;
        match lease {
            Some(lease) => _ = self.watch(now, lease).slots.insert(key.clone()),
            None => _ = self.deadlines.insert((until, key.clone())),
        }
        self.holders.insert(slot.stand_in, key.session);
        self.slots.insert(key, Entry { slot, lease, until });
    }

    /// Has a lease looked at soon. That also deletes the file of a waiter that was killed.
    pub(super) fn look_at(&mut self, now: Instant, lease: Lease) {
        self.watch(now, lease);
    }

    fn watch(&mut self, now: Instant, lease: Lease) -> &mut Watch {
        self.watches.entry(lease).or_insert_with(|| {
            self.looks.insert((now, lease));
            Watch { slots: BTreeSet::new(), pause: FIRST_PAUSE }
        })
    }

    /// Takes out a slot, as its holder has reclaimed it or given it back.
    pub(super) fn remove(&mut self, key: &Key) -> Option<Slot> {
        let Entry { slot, lease, until } = self.slots.remove(key)?;
        self.holders.remove(&slot.stand_in);
        self.deadlines.remove(&(until, key.clone()));
        if let Some(watch) = lease.and_then(|lease| self.watches.get_mut(&lease)) {
            watch.slots.remove(key);
        }
        Some(slot)
    }

    /// Frees the slots under a lease that a session has given back while it could not say so: all but
    /// those that it still `has`.
    pub(super) fn keep_only(&mut self, session: SessionId, lease: Lease, has: &[String]) {
        let has = BTreeSet::from_iter(has.iter().map(String::as_str));
        let Some(watch) = self.watches.get(&lease) else { return };
        for key in watch.slots.clone() {
            if key.session == session && !has.contains(&*key.id) {
                self.free(key);
            }
        }
    }

    fn free(&mut self, key: Key) {
        if let Some(slot) = self.remove(&key) {
            self.freed.push_back((key, slot));
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let (deadline, look) = (self.deadlines.first(), self.looks.first());
        deadline.map(|it| it.0).into_iter().chain(look.map(|it| it.0)).min()
    }

    pub(super) fn handle_timeout(&mut self, now: Instant, disk: &mut Disk) {
        while let Some((due, key)) = self.deadlines.first().cloned()
            && now >= due
        {
            self.free(key);
        }
        while let Some(&(due, lease)) = self.looks.first()
            && now >= due
        {
            self.looks.pop_first();
            self.jobs.insert(disk.start(Job::CheckLease(lease)), lease);
        }
    }

    /// Takes the result of any job.
    pub(super) fn handle_done(&mut self, now: Instant, job: JobId, result: &JobResult) {
        let Some(lease) = self.jobs.remove(&job) else { return };
        let mut watch = self.watches.remove(&lease).expect("a watch outlives its job");
        match result {
            Ok(Done::Unlocked) => {
                for key in watch.slots {
                    self.free(key);
                }
            }
            // Its holder has let go of it, or is on another machine.
            Ok(Done::Nothing) => {
                for key in watch.slots {
                    let Some(entry) = self.slots.get_mut(&key) else { continue };
                    entry.lease = None;
                    self.deadlines.insert((entry.until, key));
                }
            }
            _ if watch.slots.is_empty() => {}
            // It is locked, or may be.
            _ => {
                self.looks.insert((now + watch.pause, lease));
                watch.pause = LONGEST_PAUSE.min(2 * watch.pause);
                self.watches.insert(lease, watch);
            }
        }
    }

    /// The next slot that is to pass on.
    pub(super) fn poll_freed(&mut self) -> Option<(Key, Slot)> {
        self.freed.pop_front()
    }
}
