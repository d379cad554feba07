//! Asking what processes are waiting for, while they go on.

use std::io;

use unwedge_core::run::Diagnosis;
use unwedge_core::run::internal::Tense;

use super::Running;
use crate::os::threads;
use crate::os::tree::{Effort, diagnose_descendants};
use crate::runtime::Runtime;

impl<R: Runtime> Running<R> {
    /// Finds out what the run's processes are waiting for. It sends no signal, and the run goes on.
    ///
    /// This usually takes a few milliseconds, or about 20 if a process is at work. Once the run has
    /// finished, the diagnosis is empty. macOS tells only which processes are working or stopped.
    #[doc = example!(start)]
    /// let job = Command::shell("printf 'Name: '; read name").open_stdin().spawn()?;
    /// if job.wait_for(Duration::from_millis(100)).await.is_none() {
    ///     // bash -c … is waiting for input on stdin, after printing "Name:"
    ///     println!("{}", job.why().await);
    /// }
    #[doc = example!(end)]
    pub async fn why(&self) -> Diagnosis {
        self.why_in(Tense::Present).await
    }

    /// Internal: for `unwedge shell`. As [`why`](Self::why), worded for a run that is about to be stopped.
    #[doc(hidden)]
    pub async fn why_before_a_stop(&self) -> Diagnosis {
        self.why_in(Tense::Past).await
    }

    async fn why_in(&self, tense: Tense) -> Diagnosis {
        let question = self.with_run(|run| (run.tree_handle(), run.circumstances(tense)));
        let Some((tree, circumstances)) = question else { return Diagnosis::default() };
        threads::unblock(move || tree.diagnose(&circumstances)).await
    }
}

/// Finds out what any process of this user is waiting for, and what its descendants are. It sends no
/// signal.
///
/// # Errors
///
/// If there is no such process, if it is another user's, or on a system that does not list its processes.
#[doc = example!(start)]
/// # if cfg!(any(target_os = "linux", target_os = "macos")) {
/// let job = Command::shell("sleep 60").spawn()?;
/// for process in why(job.id()).await?.processes() {
///     println!("{}: {}", process.command(), process.waiting_for().detail());
/// }
/// # }
#[doc = example!(end)]
pub async fn why(pid: u32) -> io::Result<Diagnosis> {
    threads::unblock(move || diagnose_descendants(pid, Effort::ON_DEMAND)).await
}

/// Internal: for tests. Like [`why`] where Yama hides the system calls of the processes.
pub fn why_without_system_calls(pid: u32) -> io::Result<Diagnosis> {
    diagnose_descendants(pid, Effort { reads_system_calls: false, ..Effort::ON_DEMAND })
}
