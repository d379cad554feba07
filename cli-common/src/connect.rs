//! How every subcommand reaches the broker.

use unwedge_tokio::{
    AskError, ConnectError, Graph, Peer, Session, SessionBuilder, SessionInfo, Settings,
};

/// A session that starts this very program as the broker when none answers.
pub fn session(settings: &Settings) -> SessionBuilder {
    let program = std::env::current_exe().unwrap_or_else(|_| "unwedge".into());
    Session::builder(settings.clone()).broker_command(program, ["broker", "--auto"])
}

/// A session that only looks, and that nobody else sees.
pub async fn observer(settings: &Settings) -> Result<Session, ConnectError> {
    session(settings).one_shot().connect().await
}

/// The settings with the broker's place decided, so that children are told it whatever chose it.
pub fn pinned(settings: &Settings) -> Result<Settings, ConnectError> {
    Ok(settings.clone().with_place(settings.place()?))
}

/// Words to add when the broker does not answer, that tell which process to look at.
pub fn broker_hint(settings: &Settings) -> String {
    let pid = settings.place().ok().and_then(|place| place.broker_pid());
    pid.map(|pid| format!("; it is pid {pid}")).unwrap_or_default()
}

/// Whether `peer` has this name, in any letter case.
pub fn is_named(peer: &Peer, name: &str) -> bool {
    peer.name().is_some_and(|own| own.to_lowercase() == name.to_lowercase())
}

/// The sessions, and their folded graph. That is empty on pi-intercom's broker, which keeps none.
pub async fn overview(session: &Session) -> Result<(Vec<SessionInfo>, Graph), AskError> {
    let sessions = session.sessions().await?;
    match session.graph().await {
        Err(AskError::Unsupported) => Ok((sessions, Graph::default())),
        graph => Ok((sessions, graph?.fold_one_shots())),
    }
}
