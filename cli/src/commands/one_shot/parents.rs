//! Declares a command's parents: the sessions that are blocked until this command ends.
//!
//! Without their edges, a cycle that runs through a tool process would go unseen.

use std::time::Duration;

use unwedge_adapter::internal::parents::{self, Starter};
use unwedge_mcp::agent;
use unwedge_tokio::{AskError, Peer, Session, SessionInfo, Settings, WaitGuard};
use uuid::Uuid;

use super::background::{Origin, is_in_background};
use crate::shared::exit::Failure;
use crate::shared::flags;

/// The variables that name the session which has started a command.
const STARTER: &[&str] = &["UNWEDGE_SESSION", "PI_SESSION_ID", "PI_INTERCOM_SESSION_ID"];

#[derive(Clone, Debug, clap::Args)]
pub struct ParentFlags {
    /// Declare that SESSION is blocked until this command ends [default for ask and lock: UNWEDGE_SESSION, PI_SESSION_ID, PI_INTERCOM_SESSION_ID, or the agent whose shell this is, unless this is a background job]
    #[arg(long, value_name = "SESSION", value_parser = flags::name, conflicts_with = "no_parent")]
    parent: Option<String>,
    /// Assume no parent
    #[arg(long)]
    no_parent: bool,
}

/// What implies parents that no flag has named.
#[derive(Debug, Default)]
pub struct Inferred {
    /// The session that has the command's label for its name.
    namesake: Option<Peer>,
    /// Of these, the first that is connected counts.
    pub sessions: Vec<String>,
    /// The call in which that one has started us.
    call: Option<String>,
    /// The calls that stand for an agent's shell, each with the variable that has led to it.
    shells: Vec<(&'static str, String)>,
    /// The broker's sessions, if any of the above needs them.
    listed: Vec<SessionInfo>,
}

impl ParentFlags {
    /// What the environment says, unless a flag overrides it.
    pub fn inherited(&self, settings: &Settings) -> Inferred {
        if self.parent.is_some() || self.no_parent {
            return Inferred::default();
        }
        let (sessions, call) = (settings.parent_candidates(), settings.call());
        Inferred { sessions, call, shells: agent::own_shell_calls(), ..Inferred::default() }
    }

    /// That, and what the command's `label` says, as far as they are about the sessions that wait for it.
    /// A background job has none, and gets the name of the one that has started it instead.
    pub async fn infer(
        &self,
        session: &Session,
        settings: &Settings,
        label: Option<&str>,
    ) -> Result<(Inferred, Option<String>), AskError> {
        let (mut inferred, label) = (self.inherited(settings), label.filter(|_| !self.no_parent));
        if label.is_none() && inferred.sessions.is_empty() && inferred.shells.is_empty() {
            return Ok((inferred, None));
        }
        let (listed, mut name) = (session.sessions().await?, None);
        if let Some(namesake) = label.and_then(|label| find(&listed, label)) {
            let pid = listed.iter().find(|it| it.peer() == namesake).and_then(SessionInfo::pid);
            if !is_in_background(Origin::Session(pid), &listed).await {
                inferred.namesake = Some(namesake.clone());
            }
        }
        // Also in the foreground, as `find` warns of a name that several sessions share.
        let starter = inferred.sessions.iter().find_map(|wanted| find(&listed, wanted));
        if !inferred.sessions.is_empty()
            && is_in_background(Origin::Variable(STARTER), &listed).await
        {
            name = starter.and_then(Peer::name).map(Into::into);
            inferred.sessions.clear();
            inferred.shells.clear();
        }
        if !inferred.shells.is_empty()
            && is_in_background(Origin::Variable(&agent::SHELLS), &listed).await
        {
            inferred.shells.clear();
        }
        Ok((Inferred { listed, ..inferred }, name))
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
        None => match inherited.first() {
            Some(id) => unlisted(session, id).await.map(|wait| wait.peer().clone()),
            None => None,
        },
    };
    Ok(parent.as_ref().and_then(Peer::name).map(Into::into))
}

/// The wait of the session that has started us, unless the call in which it did has ended.
async fn starter(session: &Session, inferred: &Inferred) -> Option<WaitGuard> {
    match parents::starter(&inferred.listed, &inferred.sessions, inferred.call.as_deref())? {
        Starter::Listed(parent) => session.awaited_by(parent.id()).await.ok(),
        Starter::Call(call) => session.awaited_by_call(call).await.ok(),
        Starter::Unlisted(id) => unlisted(session, id).await,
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
async fn unlisted(session: &Session, id: &str) -> Option<WaitGuard> {
    Uuid::try_parse(id).ok()?;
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
    pub async fn declare(
        session: &Session,
        flags: &ParentFlags,
        inferred: &Inferred,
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
        if let Some(parent) = &inferred.namesake {
            // It fails if the session has just left, or the broker is pi's. Then there is no parent.
            parents.add(session.awaited_by(parent.id()).await.ok(), "--as");
        }
        let wait = starter(session, inferred).await;
        let source = match &wait {
            Some(wait) if wait.peer().is_one_shot() => "the `unwedge lock` around it",
            _ => "UNWEDGE_SESSION, PI_SESSION_ID or PI_INTERCOM_SESSION_ID",
        };
        parents.add(wait, source);
        if let Some((wait, variable)) = shells_agent(session, &inferred.shells).await
            && (inferred.sessions.is_empty() || parents.have_started(session, wait.peer()).await)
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

    async fn have_started(&self, session: &Session, agent: &Peer) -> bool {
        let graph = session.graph().await.unwrap_or_default();
        self.0.iter().any(|(wait, _)| parents::has_started(&graph, wait.peer(), agent))
    }

    /// Adds to a refusal that runs through a parent that the user did not name.
    pub fn explain(&self, error: AskError) -> Failure {
        let AskError::Deadlock { cycle, .. } = &error else { return error.into() };
        let asker = cycle.sessions().first().map(|peer| peer.id());
        match self.0.iter().find(|(wait, _)| Some(wait.peer().id()) == asker) {
            Some((wait, Some(source))) => Failure::from(error).with_note(format_args!(
                "{} counts as waiting for this command, as its default parent (from {source}). \
                 If it does not, pass --no-parent.",
                wait.peer()
            )),
            _ => error.into(),
        }
    }
}

fn find<'a>(sessions: &'a [SessionInfo], wanted: &str) -> Option<&'a Peer> {
    parents::find(sessions, wanted).unwrap_or_else(|parents::Ambiguous| {
        tracing::warn!(
            "several sessions are named {wanted:?}, so none counts as waiting for this command; \
             pass --parent with an id, or --no-parent"
        );
        None
    })
}
