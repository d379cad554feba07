//! `Report::end_kept`, which ends the processes that a finished run has left running.

use unwedge_core::run::internal::{Form, Transcript};
use unwedge_core::run::{Capture, Cause, Keep};

use super::shared_output::SharedOutput;
use super::{Outcome, Report};
use crate::clock::real_now;
use crate::os::threads;

impl Report {
    /// Ends what was [kept](Self::kept), and all that it has started since, as a timeout would and
    /// with the run's grace. A shared broker is spared, and a pid that has passed to another process
    /// is never signalled.
    ///
    /// It returns a report of what it has ended, with the outcome [`Outcome::Cancelled`]. Once first
    /// polled, it goes ahead even if this future is dropped.
    #[doc = example!(start)]
    /// # if cfg!(any(target_os = "linux", target_os = "macos")) {
    /// let report = Command::shell("sleep 60 &").background(Background::Keep).run().await?;
    /// assert_eq!(report.kept()[0].command(), "sleep 60");
    /// assert_eq!(report.end_kept().await.descendants_ended(), 1);
    /// # }
    #[doc = example!(end)]
    pub async fn end_kept(&self) -> Report {
        // If nothing was kept, the report is of a cancel that has ended no process.
        let Some(kept) = self.kept_tree.clone() else { return Report::new(Outcome::Cancelled) };
        // A report with kept processes comes from a real run, and so has its limits.
        let limits = self.limits.unwrap_or_default();

        // `KeptProcesses::end` blocks, so a thread runs it. The thread publishes its report as a run's
        // driver does, in a `SharedOutput`, whose transcript is not used here.
        let output = SharedOutput::new(Transcript::new(Capture::new(0, Keep::Head), Form::Raw));
        let for_thread = output.clone();
        threads::spawn_and_await_at_exit(move || {
            let started = real_now();
            let processes = kept.end(limits.grace(), limits.linger());
            let report = Report::of_ending(Cause::Cancel, None, processes);
            for_thread.publish(report.with_duration(real_now().duration_since(started)));
        });
        output.report().await
    }
}
