//! Declares a command's parents: the sessions that are blocked until this command ends.
//!
//! Without their edges, a cycle that runs through a tool process would go unseen.

use std::time::Duration;

use unwedge_tokio::{AskError, EdgeKind, Peer, Session, SessionInfo, Settings, WaitGuard};
use uuid::Uuid;

use crate::shared::exit::Failure;
use crate::shared::{agent, connect, flags};

#[derive(Clone, Debug, clap::Args)]
pub struct ParentFlags {
    /// Declare that SESSION is blocked until this command ends [default for ask and lock: UNWEDGE_SESSION, PI_SESSION_ID, PI_INTERCOM_SESSION_ID, or the agent whose shell this is]
    #[arg(long, value_name = "SESSION", value_parser = flags::name, conflicts_with = "no_parent")]
    parent: Option<String>,
    /// Assume no parent, as for a background job
    #[arg(long)]
    no_parent: bool,
}

/// What the environment says about parents.
#[derive(Debug, Default)]
pub struct Inherited {
    /// Of these, the first that is connected counts.
    pub sessions: Vec<String>,
    /// The call in which that one has started us.
    call: Option<String>,
    /// The calls that stand for an agent's shell, each with the variable that has led to it.
    shells: Vec<(&'static str, String)>,
}

impl ParentFlags {
    /// What the environment says, unless a flag overrides it.
    pub fn inherited(&self, settings: &Settings) -> Inherited {
        if self.parent.is_some() || self.no_parent {
            return Inherited::default();
        }
        let (sessions, call) = (settings.parent_candidates(), settings.call());
        Inherited { sessions, call, shells: agent::own_shell_calls() }
    }

    /// Whether neither a flag nor the environment names a parent.
    pub fn names_none(&self, settings: &Settings) -> bool {
        self.parent.is_none() && self.inherited(settings).sessions.is_empty()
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

/// The wait of the session that has started us, unless the `call` in which it did has ended.
async fn starter(
    session: &Session,
    listed: &[SessionInfo],
    inherited: &[String],
    call: Option<&str>,
) -> Option<WaitGuard> {
    let Some(parent) = inherited.iter().find_map(|wanted| find(listed, wanted)) else {
        return unlisted(session, inherited).await;
    };
    match call {
        Some(call) => session.awaited_by_call(call).await.ok(),
        None => session.awaited_by(parent.id()).await.ok(),
    }
}

/// The wait of the agent whose shell this is. Of two, nothing tells which runs inside the other.
async fn shells_agent(
    session: &Session,
    shells: &[(&'static str, String)],
) -> Option<(WaitGuard, &'static str)> {
    let mut waits = Vec::new();
    for (variable, call) in shells {
        waits.extend(session.awaited_by_call(call).await.map(|wait| (wait, *variable)));
    }
    waits.pop().filter(|_| waits.is_empty())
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
pub struct ParentWaits(Vec<(WaitGuard, Option<&'static str>)>);

impl ParentWaits {
    /// A send has no `label` or `inherited` sessions that imply a parent.
    pub async fn declare(
        session: &Session,
        flags: &ParentFlags,
        label: Option<&str>,
        Inherited { sessions: inherited, call, shells }: &Inherited,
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
        if flags.no_parent {
            return Ok(parents);
        }
        if label.is_some() || !inherited.is_empty() {
            let sessions = session.sessions().await?;
            if let Some(parent) = label.and_then(|label| find(&sessions, label)) {
                // It fails if the session has just left, or the broker is pi's. Then there is no parent.
                parents.add(session.awaited_by(parent.id()).await.ok(), "--as");
            }
            let wait = starter(session, &sessions, inherited, call.as_deref()).await;
            let source = match &wait {
                Some(wait) if wait.peer().is_one_shot() => "the `unwedge lock` around it",
                _ => "UNWEDGE_SESSION, PI_SESSION_ID or PI_INTERCOM_SESSION_ID",
            };
            parents.add(wait, source);
        }
        if let Some((wait, variable)) = shells_agent(session, shells).await
            && (inherited.is_empty() || parents.have_started(session, wait.peer()).await)
        {
            parents.add(Some(wait), variable);
        }
        Ok(parents)
    }

    fn add(&mut self, wait: Option<WaitGuard>, source: &'static str) {
        let is_new =
            |new: &WaitGuard| self.0.iter().all(|(old, _)| old.peer().id() != new.peer().id());
        let wait = wait.filter(is_new);
        self.0.extend(wait.map(|wait| (wait, Some(source))));
    }

    /// Whether a parent has started this agent. Otherwise the agent's variable may have come down to
    /// us through that parent, as through a `serve` that the agent left in the background.
    async fn have_started(&self, session: &Session, agent: &Peer) -> bool {
        let is_parent = |id: &str| self.0.iter().any(|(wait, _)| wait.peer().id() == id);
        let graph = session.graph().await.unwrap_or_default();
        let mut waits = graph.edges().iter().filter(|edge| edge.kind() == EdgeKind::Wait);
        waits.any(|edge| edge.to() == agent.id() && is_parent(edge.from()))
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
