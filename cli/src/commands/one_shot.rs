//! The flags and the error messages that the one-shot clients `ask`, `send` and `lock` share.

use std::time::Duration;

use unwedge_cli_common::connect;
use unwedge_cli_common::one_shot::{JoinError, ParentChoice, ParentSource, ParentWaits};
use unwedge_tokio::{AskError, Settings};

use crate::exit::Failure;
use crate::flags;

#[derive(Clone, Debug, clap::Args)]
pub struct ParentFlags {
    /// Declare that SESSION is blocked until this command ends [default for ask and lock: UNWEDGE_SESSION, PI_SESSION_ID, PI_INTERCOM_SESSION_ID, or the agent whose shell this is, unless this is a background job]
    #[arg(long, value_name = "SESSION", value_parser = flags::name, conflicts_with = "no_parent")]
    parent: Option<String>,
    /// Assume no parent
    #[arg(long)]
    no_parent: bool,
}

impl ParentFlags {
    pub fn choice(&self) -> ParentChoice {
        match &self.parent {
            Some(name) => ParentChoice::Named(name.clone()),
            None if self.no_parent => ParentChoice::None,
            None => ParentChoice::Infer,
        }
    }
}

/// The failure of a command that has this `timeout`, and could not join the broker.
pub fn join_failure(error: JoinError, timeout: Duration, settings: &Settings) -> Failure {
    match error {
        JoinError::Connect(error) => error.into(),
        JoinError::ListSessions(error) => error.into(),
        JoinError::NamedParent(error) => {
            Failure::from(error).with_note("That session is the --parent.")
        }
        JoinError::TimedOut => Failure::timed_out(
            "the broker did not answer",
            timeout,
            &connect::broker_hint(settings),
        ),
    }
}

/// The failure of an ask or a claim. A deadlock that runs through a parent which the user has not
/// named gets a note, since that parent may have been inferred wrongly.
pub fn wait_failure(error: AskError, parents: &ParentWaits) -> Failure {
    match inferred_parent_note(&error, parents) {
        Some(note) => Failure::from(error).with_note(note),
        None => error.into(),
    }
}

fn inferred_parent_note(error: &AskError, parents: &ParentWaits) -> Option<String> {
    let AskError::Deadlock { cycle, .. } = error else { return None };

    // A cycle starts with the refused waiter, and shows a one-shot client as its parent.
    let parent = parents.get(cycle.sessions().first()?.id())?;
    let source = match parent.source() {
        ParentSource::Flag => return None,
        ParentSource::Label => "--as",
        ParentSource::StarterVariable => "UNWEDGE_SESSION, PI_SESSION_ID or PI_INTERCOM_SESSION_ID",
        ParentSource::EnclosingLock => "the `unwedge lock` around it",
        ParentSource::ShellVariable(variable) => variable,
    };
    Some(format!(
        "{} counts as waiting for this command, as its default parent (from {source}). \
         If it does not, pass --no-parent.",
        parent.peer()
    ))
}
