//! How the commands and the MCP server reach the broker.

use std::time::Duration;

use unwedge_tokio::{
    AskError, Call, ConnectError, Graph, Peer, Session, SessionBuilder, SessionInfo, Settings,
};

/// The builder for a session that starts this same executable as the broker, if none answers.
pub fn session(settings: &Settings) -> SessionBuilder {
    // If the system cannot tell our path, as without `/proc`, `PATH` is searched for the bare name.
    let program = std::env::current_exe().unwrap_or_else(|_| "unwedge".into());
    Session::builder(settings.clone()).broker_command(program, ["broker", "--auto"])
}

/// Connects a session for queries such as `list` and `graph`. Our broker does not list it.
pub async fn observer(settings: &Settings) -> Result<Session, ConnectError> {
    session(settings).one_shot().connect().await
}

/// Connects a session that only answers, and tells each asker when its ask has been read.
pub async fn answerer(
    settings: &Settings,
    name: &str,
    model: &str,
) -> Result<Session, ConnectError> {
    // The session never asks. Giving it a timeout keeps the builder from reading
    // `UNWEDGE_ASK_TIMEOUT`, and so from warning about a value that does not matter.
    session(settings)
        .name(name)
        .model(model)
        .read_receipts()
        .ask_timeout(Duration::ZERO)
        .connect()
        .await
}

/// `settings` with the broker's [`Place`](unwedge_tokio::Place) set explicitly.
///
/// A child process that is started with the result is told which broker we use. Otherwise it would
/// work out the default again, in an environment that may lead to another broker.
pub fn pinned(settings: &Settings) -> Result<Settings, ConnectError> {
    let place = settings.place()?;
    Ok(settings.clone().with_place(place))
}

/// Begins the [`Call`] through which a program that `session` runs can declare that `session` waits
/// for it. `None` if the broker is away or is pi-intercom's, which is no reason not to run the
/// program.
pub fn try_begin_call(session: &Session) -> Option<Call> {
    match session.begin_call() {
        Ok(call) => Some(call),
        Err(error) => {
            tracing::debug!("the program runs without UNWEDGE_CALL: {error}");
            None
        }
    }
}

/// Words such as `; it is pid 42`, to append to a message about a broker that does not answer.
/// They are empty if the broker's pid is unknown.
pub fn broker_hint(settings: &Settings) -> String {
    if let Ok(place) = settings.place()
        && let Some(pid) = place.broker_pid()
    {
        format!("; it is pid {pid}")
    } else {
        String::new()
    }
}

/// Whether `peer` has this name, in any letter case.
pub fn is_named(peer: &Peer, name: &str) -> bool {
    peer.name().is_some_and(|peer_name| peer_name.to_lowercase() == name.to_lowercase())
}

/// The broker's sessions, and its wait graph with each one-shot client merged into its parent.
///
/// The graph is empty on pi-intercom's broker, which keeps none.
pub async fn overview(session: &Session) -> Result<(Vec<SessionInfo>, Graph), AskError> {
    let sessions = session.sessions().await?;
    let graph = match session.graph().await {
        Ok(graph) => graph.merge_one_shots(),
        Err(AskError::Unsupported) => Graph::default(),
        Err(error) => return Err(error),
    };
    Ok((sessions, graph))
}
