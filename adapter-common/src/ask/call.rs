//! `Call`, a task that is done by the processes that a session starts.

use std::sync::Arc;
use std::task::{Poll, Waker};

use unwedge_core::session::{AskError, Request, into_error};

use super::actor::Actor;
use super::request::{PendingRequest, RequestHandle};
use crate::runtime::Runtime;

/// The most bytes that a broker accepts in a call's id. It repeats `unwedge_protocol::limits::ID`,
/// since that crate is linked only with the `broker` feature.
const MAX_ID_LEN: usize = 1024;

/// An awaited task that is done by the processes that a session starts, from
/// [`Session::begin_call`](crate::Session::begin_call). It ends when this is dropped.
///
/// It blocks nobody by itself. A process that is given its id joins it with
/// [`awaited_by_call`](crate::Session::awaited_by_call), as `unwedge mcp`, `ask` and `lock` do by
/// themselves. That edge ends with the call, even if the process lives on.
///
/// The work is split like this because the parent does not know which sessions its tool will start,
/// and those sessions do not know when the tool returns.
///
/// ```no_run
/// # use unwedge_tokio::*; async fn example(session: Session, settings: Settings) -> Result<(), Box<dyn std::error::Error>> {
/// let call = session.begin_call()?;
/// // The settings lead the child to this session's broker.
/// let agent = Command::new("claude").args(["-p", "review it"]).settings(&settings);
/// let report = agent.envs(call.vars()).run().await?;
/// drop(call);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "the call ends when this is dropped"]
pub struct Call<R: Runtime> {
    handle: RequestHandle<R>,
    id: String,
}

impl<R: Runtime> Call<R> {
    pub(super) fn begin(actor: &Arc<Actor<R>>, id: String) -> Result<Self, AskError> {
        if id.len() > MAX_ID_LEN {
            let reason = format!("a call's id may have at most {MAX_ID_LEN} bytes");
            return Err(AskError::too_large(reason));
        }

        // A call gets a response only if it is refused, so there is no admission to wait for. This
        // one poll submits it, and catches what the link refuses itself, as when it has no broker.
        // If the broker refuses it later, that shows as `NotFound` from `awaited_by_call`.
        let mut request = PendingRequest::new(actor, Request::Call(id.clone()));
        match request.poll_untimed(Waker::noop()) {
            Poll::Pending => Ok(Self { handle: request.handle, id }),
            Poll::Ready(refusal) => Err(into_error(refusal)),
        }
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// `UNWEDGE_SESSION` and `UNWEDGE_CALL`, for the environment of a child process.
    pub fn vars(&self) -> [(&'static str, &str); 2] {
        [("UNWEDGE_SESSION", self.handle.link().me().id()), ("UNWEDGE_CALL", &self.id)]
    }
}
