//! `Limits`, a run's timeouts and its policy for leftovers and daemons.

use core::time::Duration;

/// What becomes of *leftovers*: the processes that a child leaves behind when it exits by itself.
///
/// If a timeout or a cancel comes before the child's exit, its descendants are ended either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Background {
    /// They are ended after the linger.
    #[default]
    Kill,
    /// They live on, and what they print after the linger is discarded.
    ///
    /// A detached `cat` takes over each pipe that a leftover still holds, and ends when the leftover
    /// does. So a dev server can go on printing after this process has exited.
    Keep,
}

/// What becomes of a daemon that has detached fully: it is orphaned, has left the child's group,
/// and has let go of the run's pipes. An unwedge broker that a client in the run has started on
/// demand is always spared, because other sessions share it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Detached {
    /// It lives on, however the run ends.
    Keep,
    /// It still belongs to the run, and ends as any leftover does. This needs no privileges.
    Kill,
    /// It ends with a run that is stopped, and lives on if the child exits by itself.
    #[default]
    Auto,
}

/// How long a run may take, and what becomes of the processes that it leaves behind.
///
/// A run is told to finish within timeout + grace + linger. The *grace* is the time from SIGTERM to SIGKILL.
/// The *linger* is the wait for the processes that remain after the child's exit, or after SIGKILL.
///
/// ```
/// use core::time::Duration;
/// use unwedge_core::run::Limits;
///
/// let limits = Limits::default().with_timeout(Duration::from_secs(5));
/// assert_eq!(limits.timeout() + limits.grace() + limits.linger(), Duration::from_millis(7500));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    pub(super) timeout: Duration,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) grace: Duration,
    pub(super) linger: Duration,
    pub(super) background: Background,
    pub(super) detached: Detached,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(60),
            idle_timeout: None,
            grace: Duration::from_secs(2),
            linger: Duration::from_millis(500),
            background: Background::Kill,
            detached: Detached::Auto,
        }
    }
}

impl Limits {
    /// Sets the time from the start to SIGTERM. The default is 60 s.
    #[must_use]
    pub const fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets the longest silence before SIGTERM. By default there is no such limit.
    #[must_use]
    pub const fn with_idle_timeout(self, idle_timeout: Duration) -> Self {
        Self { idle_timeout: Some(idle_timeout), ..self }
    }

    /// Sets the time from SIGTERM to SIGKILL. The default is 2 s.
    #[must_use]
    pub const fn with_grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Sets the wait for output after the child's exit or SIGKILL. The default is 500 ms.
    #[must_use]
    pub const fn with_linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }

    /// Sets what becomes of leftovers.
    #[must_use]
    pub const fn with_background(self, background: Background) -> Self {
        Self { background, ..self }
    }

    /// Sets what becomes of daemons.
    #[must_use]
    pub const fn with_detached(self, detached: Detached) -> Self {
        Self { detached, ..self }
    }

    /// What becomes of daemons.
    pub const fn detached(&self) -> Detached {
        self.detached
    }

    /// The time from the start to SIGTERM.
    pub const fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The longest silence before SIGTERM.
    pub const fn idle_timeout(&self) -> Option<Duration> {
        self.idle_timeout
    }

    /// The time from SIGTERM to SIGKILL.
    pub const fn grace(&self) -> Duration {
        self.grace
    }

    /// The wait for output after the child's exit or SIGKILL.
    pub const fn linger(&self) -> Duration {
        self.linger
    }
}
