//! Tells the broker what an agent or a lock's holder is doing, for `unwedge graph` and `list`.
//!
//! A report is only for show. So none of this starts a broker, and no failure here is an error.

use std::convert::Infallible;
use std::future::pending;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use unwedge_adapter::internal::{ActivityReport, Subject};
use unwedge_tokio::{ActivityKind, AskError, Place, Running, Session, Settings};

use crate::{agent, disk, one_shot};

/// A shell command is reported once it has run for the shortest interval, so that a quick one costs
/// nothing. Each report takes a diagnosis, so later ones come ever more slowly.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(10);

/// How long reading our ancestors' environments may take. It can hang with their disk.
const ANCESTORS_TIMEOUT: Duration = Duration::from_secs(1);

/// Makes one report, on a connection of its own.
pub async fn report_once(settings: &Settings, report: ActivityReport) {
    let Some(session) = connect_if_running(settings).await else { return };
    send(&session, report).await;
    session.close().await;
}

/// Keeps reporting that `holder` runs `command` with a slot of `pool`. A new broker knows of no earlier
/// report, so it is repeated.
pub(crate) async fn show_slot_holder(holder: &Session, pool: &str, command: &str) -> Infallible {
    let started = Instant::now();
    let subject = Subject::Session(holder.me().id().into());
    let mut report = ActivityReport::new(subject, Some(ActivityKind::Slot), command.into());
    report.pool = Some(pool.into());
    loop {
        send(holder, ActivityReport { age: started.elapsed(), ..report.clone() }).await;
        sleep(MAX_INTERVAL).await;
    }
}

/// Keeps reporting what a command in an agent's shell is waiting for, until this future is dropped.
pub async fn show_shell_command(settings: &Settings, running: &Running) -> Infallible {
    let started = Instant::now();
    let pause = || sleep((started.elapsed() / 4).clamp(MIN_INTERVAL, MAX_INTERVAL));
    pause().await;

    let subjects = disk::within(ANCESTORS_TIMEOUT, nearest_agents).await.unwrap_or_default();
    if subjects.is_empty() {
        return pending().await;
    }
    let session = loop {
        match connect_if_running(settings).await {
            Some(session) => break session,
            None => pause().await,
        }
    };
    // pi-intercom's broker takes no reports, and would list us as a session.
    if let Err(AskError::Unsupported) = session.broker_status().await {
        session.close().await;
        return pending().await;
    }

    loop {
        let text = running.why().await.to_string();
        for subject in &subjects {
            let report =
                ActivityReport::new(subject.clone(), Some(ActivityKind::Shell), text.clone());
            if send(&session, ActivityReport { age: started.elapsed(), ..report }).await {
                break;
            }
        }
        pause().await;
    }
}

/// The ways to name the agent in whose shell we run, best first.
///
/// An agent that another has started passes that one's variables on. So only the variables that the
/// nearest ancestor has set count.
fn nearest_agents() -> Vec<Subject> {
    let mut candidates = Vec::new();
    for (variable, value) in agent::identifying_variables() {
        let distance = one_shot::distance_to_setter(variable, &value);
        let subject = if agent::STARTER_VARIABLES.contains(&variable) {
            Subject::Session(value)
        } else {
            Subject::Call(agent::shell_call(variable, &value))
        };
        candidates.push((distance, subject));
    }

    let nearest = candidates.iter().map(|&(distance, _)| distance).min();
    candidates.retain(|&(distance, _)| Some(distance) == nearest);
    candidates.into_iter().map(|(_, subject)| subject).collect()
}

async fn connect_if_running(settings: &Settings) -> Option<Session> {
    // A client never starts a broker at a socket that it was given.
    let socket = Place::at_socket(settings.place().ok()?.socket());
    let builder = Session::builder(settings.clone().with_place(socket)).one_shot();
    match builder.connect().await {
        Ok(session) => Some(session),
        Err(error) => {
            tracing::debug!("an activity is not shown: {error}");
            None
        }
    }
}

/// Returns whether the broker has taken the report. It does not if the agent has no session.
async fn send(session: &Session, report: ActivityReport) -> bool {
    let result = session.report_activity(report).await;
    if let Err(error) = &result {
        tracing::debug!("an activity is not shown: {error}");
    }
    result.is_ok()
}
