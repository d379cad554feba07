//! The orphaned slots: those whose holder has lost its connection, and may still be at work.
//!
//! A slot with a lease (see `leases.rs`) is freed once that lease is unlocked, which the broker
//! checks at growing intervals. If a slot has no lease, or the broker cannot find its file, the
//! slot is freed after [`RECLAIM_TIME`], in which its holder notices the lost connection and stops.
//!
//! In the ledger, an orphaned slot is held by a *placeholder*: an actor that waits for nothing. If
//! the session went on holding it, that session's new waits could be refused because of a slot that
//! it no longer knows of.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque, btree_map};
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use unwedge_core::{Instant, SessionId, WaitId};

use crate::broker::key::Key;
use crate::frame::Lease;
use crate::hash::Map;
use crate::limits::RECLAIM_TIME;
use crate::store::{DiskJobs, Job, JobId, JobOutput, JobResult};

/// The first interval between checks of a lease, which then doubles. It is short because a killed
/// holder's lease is usually unlocked within milliseconds of its connection's end.
const FIRST_CHECK_INTERVAL: Duration = Duration::from_millis(2);
/// The longest interval between checks, and so about how long a slot can stay taken after its lease
/// is unlocked. It is a guess at a delay that nobody minds, for five checks a second.
const MAX_CHECK_INTERVAL: Duration = Duration::from_millis(200);

/// An orphaned slot as the ledger has it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OrphanedSlot {
    pub(crate) claim: WaitId,
    pub(crate) placeholder: SessionId,
}

#[derive(Clone, Debug)]
struct Entry {
    slot: OrphanedSlot,
    lease: Option<Lease>,
    /// When the slot is freed if it has no lease.
    deadline: Instant,
}

/// A lease that is being checked.
#[derive(Clone, Debug)]
struct Watch {
    /// The orphaned slots that are held under it.
    slots: BTreeSet<Key>,
    next_interval: Duration,
}

/// # Invariants
///
/// - Each slot is in its lease's watch if it has a lease, and otherwise in `deadlines`.
/// - Each watch has either one planned check or one running check.
/// - `holders` has the placeholder of each slot, and no other.
#[derive(Clone, Debug, Default)]
pub(crate) struct OrphanedSlots {
    slots: BTreeMap<Key, Entry>,
    /// From each placeholder to the session that it holds a slot for.
    holders: Map<SessionId, SessionId>,
    deadlines: BTreeSet<(Instant, Key)>,
    watches: BTreeMap<Lease, Watch>,
    planned_checks: BTreeSet<(Instant, Lease)>,
    running_checks: BTreeMap<JobId, Lease>,
    /// The slots that have been removed here, and are yet to be freed in the ledger.
    freed: VecDeque<(Key, OrphanedSlot)>,
}

impl OrphanedSlots {
    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn get(&self, key: &Key) -> Option<OrphanedSlot> {
        self.slots.get(key).map(|entry| entry.slot)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Key, OrphanedSlot)> {
        self.slots.iter().map(|(key, entry)| (key, entry.slot))
    }

    pub(crate) fn has_any_of(&self, session: SessionId) -> bool {
        Key::all_of(session, &self.slots).next().is_some()
    }

    /// The session that `actor` holds a slot for, if `actor` is a placeholder.
    pub(super) fn holder_behind(&self, actor: SessionId) -> Option<SessionId> {
        self.holders.get(&actor).copied()
    }

    /// Whether any slot was orphaned so recently that its holder may be about to return.
    pub(crate) fn any_is_recent(&self, now: Instant) -> bool {
        self.slots.values().any(|entry| now < entry.deadline)
    }

    pub(super) fn insert(
        &mut self,
        now: Instant,
        key: Key,
        slot: OrphanedSlot,
        lease: Option<Lease>,
    ) {
        let deadline = now + RECLAIM_TIME;
        if let Some(lease) = lease {
            self.watch(now, lease).slots.insert(key.clone());
        } else {
            self.deadlines.insert((deadline, key.clone()));
        }
        self.holders.insert(slot.placeholder, key.session);
        self.slots.insert(key, Entry { slot, lease, deadline });
    }

    /// Has a lease checked at least once, even if no orphaned slot is held under it. The check
    /// deletes the lease's file if that is unlocked, which cleans up after a killed client.
    pub(crate) fn check_lease(&mut self, now: Instant, lease: Lease) {
        self.watch(now, lease);
    }

    /// The watch on a lease. A new watch has its first check `now`, and ends after any check that
    /// finds it without slots.
    fn watch(&mut self, now: Instant, lease: Lease) -> &mut Watch {
        match self.watches.entry(lease) {
            btree_map::Entry::Occupied(entry) => entry.into_mut(),
            btree_map::Entry::Vacant(entry) => {
                self.planned_checks.insert((now, lease));
                entry.insert(Watch { slots: BTreeSet::new(), next_interval: FIRST_CHECK_INTERVAL })
            }
        }
    }

    /// Removes a slot. The caller must remove its placeholder from the ledger.
    pub(crate) fn remove(&mut self, key: &Key) -> Option<OrphanedSlot> {
        let Entry { slot, lease, deadline } = self.slots.remove(key)?;
        self.holders.remove(&slot.placeholder);
        self.deadlines.remove(&(deadline, key.clone()));
        if let Some(lease) = lease
            && let Some(watch) = self.watches.get_mut(&lease)
        {
            watch.slots.remove(key);
        }
        Some(slot)
    }

    /// Frees a session's slots under a lease, except those with one of the `claimed_ids`.
    pub(super) fn free_all_except(
        &mut self,
        session: SessionId,
        lease: Lease,
        claimed_ids: &[String],
    ) {
        let Some(watch) = self.watches.get(&lease) else { return };
        let claimed_ids: BTreeSet<&str> = claimed_ids.iter().map(String::as_str).collect();
        let is_unclaimed = |key: &&Key| key.session == session && !claimed_ids.contains(&*key.id);

        let unclaimed: Vec<_> = watch.slots.iter().filter(is_unclaimed).cloned().collect();
        for key in unclaimed {
            self.free(key);
        }
    }

    fn free(&mut self, key: Key) {
        if let Some(slot) = self.remove(&key) {
            self.freed.push_back((key, slot));
        }
    }

    /// The next slot to free in the ledger.
    pub(super) fn poll_freed(&mut self) -> Option<(Key, OrphanedSlot)> {
        self.freed.pop_front()
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        let next_deadline = self.deadlines.first().map(|&(deadline, _)| deadline);
        let next_check = self.planned_checks.first().map(|&(time, _)| time);
        [next_deadline, next_check].into_iter().flatten().min()
    }

    /// Frees the slots whose deadline has come, and starts the checks that are due.
    pub(super) fn handle_timeout(&mut self, now: Instant, disk: &mut DiskJobs) {
        while self.deadlines.first().is_some_and(|&(deadline, _)| now >= deadline)
            && let Some((_, key)) = self.deadlines.pop_first()
        {
            self.free(key);
        }

        while let Some(&(time, lease)) = self.planned_checks.first()
            && now >= time
        {
            self.planned_checks.pop_first();
            let job = disk.start(Job::CheckLease(lease));
            self.running_checks.insert(job, lease);
        }
    }

    /// Takes the result of any disk job, and acts on it if the job has checked a lease.
    pub(super) fn handle_job_done(&mut self, now: Instant, job: JobId, result: &JobResult) {
        let Some(lease) = self.running_checks.remove(&job) else { return };
        let Some(mut watch) = self.watches.remove(&lease) else {
            debug_assert!(false, "a watch has ended while its check was running");
            return;
        };

        match result {
            // The holder's processes are gone.
            Ok(JobOutput::Unlocked) => {
                for key in watch.slots {
                    self.free(key);
                }
            }
            // There is no such file: the holder has deleted it, or is on another machine.
            Ok(JobOutput::Nothing) => {
                for key in watch.slots {
                    self.fall_back_to_deadline(key);
                }
            }
            // The lease is locked, or the check has failed. Either way the holder may be at work,
            // so its slots stay taken until a later check.
            _ => {
                if !watch.slots.is_empty() {
                    self.planned_checks.insert((now + watch.next_interval, lease));
                    watch.next_interval = MAX_CHECK_INTERVAL.min(2 * watch.next_interval);
                    self.watches.insert(lease, watch);
                }
            }
        }
    }

    /// Treats a slot as having had no lease from the start.
    fn fall_back_to_deadline(&mut self, key: Key) {
        let Some(entry) = self.slots.get_mut(&key) else {
            debug_assert!(false, "a watch has a slot that is gone");
            return;
        };
        entry.lease = None;
        self.deadlines.insert((entry.deadline, key));
    }

    pub(crate) fn assert_invariants(&self) {
        for (key, entry) in &self.slots {
            assert_eq!(self.holders.get(&entry.slot.placeholder), Some(&key.session));
            let will_be_freed = match entry.lease {
                Some(lease) => self.watches[&lease].slots.contains(key),
                None => self.deadlines.contains(&(entry.deadline, key.clone())),
            };
            assert!(will_be_freed, "nothing will free the slot {key:?}");
        }
        assert_eq!(self.holders.len(), self.slots.len());

        let planned = self.planned_checks.iter().map(|(_, lease)| lease);
        let mut checked: Vec<_> = planned.chain(self.running_checks.values()).collect();
        checked.sort_unstable();
        assert!(checked.into_iter().eq(self.watches.keys()), "a watch has no check, or two");
    }
}
