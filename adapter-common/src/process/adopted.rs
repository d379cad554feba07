//! `Adopted`: a child that the caller has spawned, put under the run policy.

use std::fmt;
use std::future::pending;
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use unwedge_core::run::{Background, Keep};

use super::driver::RunDriver;
use super::{Command, Report, SpawnError};
use crate::runtime::{ForeignChild, Runtime};

/// A child that you have spawned, from `adopt`. Awaiting it stands in for `wait_with_output`: it closes
/// the child's stdin, drains its pipes, and gives the [`Report`] within timeout + grace + linger.
///
/// The limits and their defaults are [`Command`]'s, counted from the first poll. From then on, dropping
/// the future kills the child. Its daemons that detach fully are neither ended nor named, and the
/// guarantees are also weaker in these cases:
///
/// - If the child shares our process group, as it does by default, that group is never signalled. On
///   Linux, its descendants and the holders of its pipes are still found, but no other orphans;
///   elsewhere only the child is. Spawning it with `process_group(0)` avoids this.
/// - If the runtime has reaped the child already, its pid is lost. Its leftovers are then found only
///   if they hold its output pipes.
/// - If something else awaits the child meanwhile, its pid could be reused just before a signal.
/// - A stream that is not piped, or that you have taken, is not drained, and its output does not
///   reset the idle timeout.
#[must_use = "it does nothing until it is awaited"]
pub struct Adopted<R> {
    child: Box<dyn ForeignChild>,
    /// Holds the limits. Its program is never started, and only gives errors a name to show.
    options: Command<R>,
}

impl<R: Runtime> Adopted<R> {
    /// Internal: each adapter's `adopt` calls this.
    #[doc(hidden)]
    pub fn new(child: impl ForeignChild) -> Self {
        Self { child: Box::new(child), options: Command::new("an adopted child") }
    }

    /// As [`Command::timeout`].
    pub fn timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { options: self.options.timeout(timeout), ..self }
    }

    /// As [`Command::no_timeout`].
    pub fn no_timeout(self) -> Self {
        Self { options: self.options.no_timeout(), ..self }
    }

    /// As [`Command::deadline`].
    pub fn deadline(self, deadline: impl Into<Instant>) -> Self {
        Self { options: self.options.deadline(deadline), ..self }
    }

    /// As [`Command::idle_timeout`].
    pub fn idle_timeout(self, silence: impl Into<Option<Duration>>) -> Self {
        Self { options: self.options.idle_timeout(silence), ..self }
    }

    /// As [`Command::grace`].
    pub fn grace(self, grace: Duration) -> Self {
        Self { options: self.options.grace(grace), ..self }
    }

    /// As [`Command::linger`].
    pub fn linger(self, linger: Duration) -> Self {
        Self { options: self.options.linger(linger), ..self }
    }

    /// As [`Command::background`].
    pub fn background(self, background: Background) -> Self {
        Self { options: self.options.background(background), ..self }
    }

    /// As [`Command::max_memory`].
    pub fn max_memory(self, bytes: u64) -> Self {
        Self { options: self.options.max_memory(bytes), ..self }
    }

    /// As [`Command::max_output`].
    pub fn max_output(self, bytes: usize) -> Self {
        Self { options: self.options.max_output(bytes), ..self }
    }

    /// As [`Command::keep`].
    pub fn keep(self, keep: Keep) -> Self {
        Self { options: self.options.keep(keep), ..self }
    }

    /// As [`Command::clean`].
    pub fn clean(self) -> Self {
        Self { options: self.options.clean(), ..self }
    }

    /// Internal: for tests. As [`Command::portable`].
    #[doc(hidden)]
    pub fn portable(self) -> Self {
        Self { options: self.options.portable(), ..self }
    }

    /// Waits for the child, and stops it with grace if `cancel` completes first.
    ///
    /// If the child cannot be watched, as for a lack of descriptors, it is killed and this fails.
    pub async fn run_until(self, cancel: impl IntoFuture) -> Result<Report, SpawnError> {
        let driver = RunDriver::adopt(self.options, self.child)?;
        Ok(driver.drive(pin!(cancel.into_future())).await)
    }
}

impl<R: Runtime> IntoFuture for Adopted<R> {
    type Output = Result<Report, SpawnError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send + Sync>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run_until(pending::<()>()))
    }
}

impl<R> fmt::Debug for Adopted<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Adopted").field("options", &self.options).finish_non_exhaustive()
    }
}
