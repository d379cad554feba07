//! `TreeHandle`: a way to a run's processes from outside its driver.

use std::time::Duration;

use unwedge_core::run::internal::{Order, Since};

use super::TIME_TO_DIE;
use super::keeper::{self, Record};
use super::sweeper::Sweeper;

/// Internal: finds a run's processes as its keeper would. It holds nothing open, and each method may
/// block.
#[derive(Clone, Copy, Debug)]
pub struct TreeHandle(pub(super) Record);

impl TreeHandle {
    /// The processor time of the run's processes, and of the children that they have reaped. `None` if
    /// the system does not tell.
    pub fn cpu_time(self) -> Option<Duration> {
        let mut view = self.0.system.get().view(self.0.origin);
        let mut processes = view.scan(Since::Start);
        processes.retain(|process| process.is_marked);
        view.cpu_time(&processes)
    }

    /// Whether none of the jobs that a finished run has kept is left.
    pub fn is_empty(self) -> bool {
        /// It takes two looks to be sure.
        const TIME_TO_LOOK: Duration = Duration::from_millis(20);
        let mut sweeper = [Sweeper::of_record(self.0)];
        Sweeper::order_all(&mut sweeper, Order::List, TIME_TO_LOOK);
        sweeper[0].is_empty()
    }

    /// Ends those jobs, as a timeout would.
    pub fn end(self, grace: Duration) {
        Sweeper::of_record(self.0).end(grace, TIME_TO_DIE);
    }

    /// Tells the keeper that those jobs are gone. Their group's number may then pass to a stranger,
    /// so this must follow soon.
    pub fn release(self) {
        keeper::forget(self.0.origin.mark);
    }
}
