//! Declares a command's parents: the sessions that are blocked until this command ends.
//!
//! Without their edges, a cycle that runs through a tool process would go unseen.

use std::time::Duration;

use unwedge_tokio::{AskError, Peer, Session, SessionInfo, Settings, WaitGuard};
use uuid::Uuid;

use crate::shared::exit::Failure;
use crate::shared::{connect, flags};

#[derive(Clone, Debug, clap::Args)]
pub struct ParentFlags {
    /// Declare that SESSION is blocked until this command ends [default for ask and lock: UNWEDGE_SESSION, PI_SESSION_ID, PI_INTERCOM_SESSION_ID]
    #[arg(long, value_name = "SESSION", value_parser = flags::name, conflicts_with = "no_parent")]
    parent: Option<String>,
    /// Assume no parent, as for a background job
    #[arg(long)]
    no_parent: bool,
}

impl ParentFlags {
    /// The sessions that the environment names, unless a flag overrides it.
    pub fn inherited(&self, settings: &Settings) -> Vec<String> {
        let applies = self.parent.is_none() && !self.no_parent;
        if applies { settings.parent_candidates() } else { Vec::new() }
    }

    /// Whether neither a flag nor the environment names a parent.
    pub fn names_none(&self, settings: &Settings) -> bool {
        self.parent.is_none() && self.inherited(settings).is_empty()
    }
}

/// The name of the first of the `inherited` sessions that is connected.
pub async fn name_of(session: &Session, inherited: &[String]) -> Result<Option<String>, AskError> {
    let sessions = session.sessions().await?;
    let parent = match inherited.iter().find_map(|it| find(&sessions, it)) {
        Some(listed) => Some(listed.clone()),
        None => unlisted(session, inherited).await.map(|wait| wait.peer().clone()),
    };
    Ok(parent.as_ref().and_then(Peer::name).map(Into::into))
}

/// The wait of an inherited parent that is a one-shot client, as `unwedge lock` is. No list has it.
async fn unlisted(session: &Session, inherited: &[String]) -> Option<WaitGuard> {
    let id = inherited.first().filter(|id| Uuid::try_parse(id).is_ok())?;
    let mut may_return = true;
    loop {
        match session.awaited_by(id).await {
            Err(AskError::NotFound { .. } | AskError::NotConnected { .. }) if may_return => {}
            declared => return declared.ok(),
        }
        // After a crash, the holder may be slower than we are to reach the new broker.
        let status = session.broker_status().await.ok()?;
        may_return = status.counters().any(|counter| counter == ("awaiting_reclaims", 1));
        if may_return {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    }
}

/// Each parent's wait, with what implied it unless `--parent` named it.
#[derive(Debug, Default)]
pub struct Parents(Vec<(WaitGuard, Option<&'static str>)>);

impl Parents {
    /// A send has no `label` or `inherited` sessions that imply a parent.
    pub async fn declare(
        session: &Session,
        flags: &ParentFlags,
        label: Option<&str>,
        inherited: &[String],
    ) -> Result<Self, Failure> {
        let mut parents = Self::default();
        if let Some(parent) = &flags.parent {
            match session.awaited_by(parent).await {
                Err(AskError::Unsupported) => {
                    tracing::warn!("this broker keeps no declared waits, so --parent is ignored")
                }
                Err(error) => {
                    return Err(Failure::from(error).with_note("That session is the --parent."));
                }
                Ok(wait) => parents.0.push((wait, None)),
            }
        }
        if flags.no_parent || (label.is_none() && inherited.is_empty()) {
            return Ok(parents);
        }
        let sessions = session.sessions().await?;
        let labelled = label.and_then(|label| find(&sessions, label));
        let listed = inherited.iter().find_map(|wanted| find(&sessions, wanted));
        let variables = "UNWEDGE_SESSION, PI_SESSION_ID or PI_INTERCOM_SESSION_ID";
        for (parent, source) in [(labelled, "--as"), (listed, variables)] {
            let Some(parent) = parent else { continue };
            if parents.0.iter().all(|(wait, _)| wait.peer().id() != parent.id()) {
                // It fails if the session has just left, or the broker is pi's. Then there is no parent.
                let wait = session.awaited_by(parent.id()).await.ok();
                parents.0.extend(wait.map(|wait| (wait, Some(source))));
            }
        }
        if listed.is_none() {
            parents.0.extend(unlisted(session, inherited).await.map(|it| (it, Some(variables))));
        }
        Ok(parents)
    }

    /// Adds to a refusal that runs through a parent that the user did not name.
    pub fn explain(&self, error: AskError) -> Failure {
        let AskError::Deadlock { cycle, .. } = &error else { return error.into() };
        let asker = cycle.sessions().first().map(|peer| peer.id());
        match self.0.iter().find(|(wait, _)| Some(wait.peer().id()) == asker) {
            Some((wait, Some(source))) => Failure::from(error).with_note(format_args!(
                "{} counts as waiting for this command, as its default parent (from {source}). \
                 If this is a background job, pass --no-parent.",
                wait.peer()
            )),
            _ => error.into(),
        }
    }
}

/// By id or name, but not by the start of an id, which a mere label could match by chance.
fn find<'a>(sessions: &'a [SessionInfo], wanted: &str) -> Option<&'a Peer> {
    let peers = || sessions.iter().map(SessionInfo::peer);
    peers().find(|peer| peer.id() == wanted).or_else(|| {
        let mut named = peers().filter(|peer| connect::is_named(peer, wanted));
        let first = named.next();
        if named.next().is_some() {
            tracing::warn!(
                "several sessions are named {wanted:?}, so none counts as waiting for this \
                 command; pass --parent with an id, or --no-parent"
            );
            return None;
        }
        first
    })
}
