//! What `ask`, `send` and `lock` share: a one-shot client that works for its parents.

mod background;
pub mod parents;
pub mod progress;

use std::time::{Duration, Instant};

use unwedge_cli_common::connect;
use unwedge_tokio::{ConnectError, DEFAULT_ASK_TIMEOUT, Session, Settings, show_duration};

use self::parents::{ParentFlags, ParentWaits};
use crate::shared::exit::{self, Failure};

/// What connecting and leaving may each add to the timeout.
const SLACK: Duration = Duration::from_millis(250);

/// A command's session, once it has one. It is kept apart, so that it is closed however that ends.
#[derive(Debug, Default)]
pub struct OneShot(Option<Session>);

/// A session that is about to wait.
pub struct Arrived<'a> {
    pub session: &'a Session,
    pub parents: ParentWaits,
    /// What is left of the timeout.
    pub left: Duration,
}

impl OneShot {
    pub async fn connect(
        &mut self,
        settings: &Settings,
        label: Option<&str>,
    ) -> Result<&Session, ConnectError> {
        // The variable has been read already, or does not apply, and is not to warn again.
        let builder = connect::session(settings).one_shot().ask_timeout(Duration::ZERO);
        let builder = label.into_iter().fold(builder, |builder, label| builder.name(label));
        Ok(self.0.insert(builder.connect().await?))
    }

    /// Connects and declares its parents, within the `timeout` of the wait that is to follow. That
    /// counts from when the command `started`.
    pub async fn arrive(
        &mut self,
        settings: &Settings,
        label: Option<&str>,
        flags: &ParentFlags,
        (started, timeout): (Instant, Duration),
    ) -> Result<Arrived<'_>, Failure> {
        let arrive = async {
            let (inferred, name) =
                flags.infer(self.connect(settings, label).await?, settings, label).await?;
            if let (None, Some(name)) = (label, name) {
                self.connect(settings, Some(&name)).await?;
            }
            let session = self.0.as_ref().expect("it has connected");
            let parents = ParentWaits::declare(session, flags, &inferred).await?;
            Ok::<_, Failure>((session, parents))
        };
        let frozen =
            |_| timed_out("the broker did not answer", timeout, &connect::broker_hint(settings));
        let arrived = tokio::time::timeout(timeout.saturating_sub(started.elapsed()), arrive);
        let (session, parents) = arrived.await.map_err(frozen)??;
        let left = timeout.saturating_sub(started.elapsed().saturating_sub(SLACK));
        Ok(Arrived { session, parents, left })
    }

    /// Has the connection end only with this process, and with no goodbye.
    pub fn abandon(&mut self) {
        std::mem::forget(self.0.take());
    }

    /// Our waits should be gone when the caller goes on, but a frozen broker must not hold us.
    pub async fn close(self) {
        if let Some(session) = self.0 {
            let _ = tokio::time::timeout(SLACK, session.close()).await;
        }
    }
}

/// How long to wait, given the `--timeout` flag.
pub fn timeout(flag: Option<Duration>, settings: &Settings) -> Duration {
    flag.or_else(|| settings.ask_timeout()).unwrap_or(DEFAULT_ASK_TIMEOUT)
}

pub fn timed_out(what: &str, timeout: Duration, hint: &str) -> Failure {
    let cause = format!("timed out: {what} within {}{hint}", show_duration(timeout));
    Failure::new(exit::TIMED_OUT, cause).with("outcome", "timed_out")
}
