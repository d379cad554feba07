//! `Kept`: the processes that a finished run has left running, as a way to end them later.

use std::time::Duration;

use unwedge_core::run::Reach;
use unwedge_core::run::internal::{Account, Order, Process, Roots};

use super::TIME_TO_DIE;
use super::handoff::Worker;
use super::keeper::Record;
use super::sweeper::{Leader, Sweeper};
use crate::os::tree::system::{Origin, SystemKind};

/// It holds nothing open. The run's mark and the processes' start times outlast any reuse of a pid.
#[derive(Clone, Debug)]
pub(crate) struct Kept {
    system: SystemKind,
    origin: Origin,
    known: Vec<Process>,
}

impl Kept {
    pub(super) fn of(record: &Record, mut known: Vec<Process>) -> Option<Self> {
        if known.is_empty() {
            return None;
        }
        known.retain(|process| process.started.is_some());
        Some(Self { system: record.system, origin: record.origin, known })
    }

    /// Stops them and all that they have started since, as a timeout would. It blocks.
    pub(crate) fn end(self, grace: Duration, linger: Duration) -> Account {
        let leader = Leader::Numbers { child: None, group: None };
        let roots = Roots { known: self.known, ..Roots::default() };
        let mut sweeper = [Sweeper::new(self.system.get(), self.origin, leader, roots, Reach::All)];
        sweeper[0].end(grace, linger.max(TIME_TO_DIE));
        Sweeper::order_all(&mut sweeper, Order::List, Duration::ZERO);
        sweeper[0].account()
    }
}
