//! Passes on what the parts have queued while they handled an input.

use alloc::vec::Vec;

use super::Router;
use crate::broker::Event;
use crate::broker::connections::Change;
use crate::broker::context::context;
use crate::broker::messages::{Retraction, control_frame};
use crate::broker::waits::{Departure, WaitEvent};
use crate::store::{Job, JobOutput};

impl Router {
    /// Passes on all events, and acts on all changes to connections. Each of the two can cause more
    /// of the other: a frame can overflow a connection, and a session that leaves ends waits.
    pub(super) fn settle(&mut self) {
        self.pass_on_events();
        while let Some(change) = self.conns.poll_change(self.now.instant) {
            match change {
                Change::SessionDropped(session) => self.leave(session, Departure::Dropped),
                // A hung file system must not keep a session out, so its registration goes on as if
                // the job had found nothing.
                Change::JobOverdue(job) => self.resume_connections(job, &Ok(JobOutput::Nothing)),
            }
            self.pass_on_events();
        }
    }

    /// Passes on the events of the bus, the waits and the mailer. No connected session leaves here,
    /// so unlike [`Self::settle`] it is safe in the middle of a request.
    pub(super) fn pass_on_events(&mut self) {
        while let Some((conn, frame)) = self.bus.poll_frame() {
            self.conns.notify(conn, &frame);
        }
        self.pass_on_wait_events();
        while let Some(log_line) = self.mailer.send_next_bounce(context!(self)) {
            self.events.push_back(Event::Log(log_line));
        }
    }

    fn pass_on_wait_events(&mut self) {
        self.waits.check_orphaned_slots(self.now.instant, &mut self.disk);
        self.waits.drain_ledger(self.now, &self.roster);

        let mut former_holders = Vec::new();
        while let Some(event) = self.waits.poll_event(&self.roster, &mut self.disk) {
            match event {
                WaitEvent::Frame(conn, frame) => self.conns.notify(conn, &frame),
                WaitEvent::Log(line) => self.events.push_back(Event::Log(line)),
                WaitEvent::CancelAtPiTarget { target, ask_id, asker } => {
                    // Such a frame is not kept for a target that is away.
                    if let Some(target) = self.roster.connected(target) {
                        let frame =
                            control_frame(self.now.unix_ms, &asker, &ask_id, Retraction::Cancel);
                        self.conns.notify(target.conn, &frame);
                    }
                }
                WaitEvent::AskClosed { ask, pending_ask_file } => {
                    self.history.finish(self.now.instant, &ask);
                    if let Some(path) = pending_ask_file {
                        self.disk.start(Job::RemoveUnsynced { path });
                    }
                }
                WaitEvent::SlotGranted(claim) => self.waits.begin_grant(&mut self.disk, claim),
                WaitEvent::ClaimEnded(claim) => self.waits.forget_lease(&mut self.disk, claim),
                WaitEvent::OrphanedSlotFreed(holder) => former_holders.push(holder),
            }
        }

        for holder in former_holders {
            self.forget_if_one_shot(holder);
        }
        self.waits.remove_unneeded_held_slots_file(&mut self.disk);
    }
}
