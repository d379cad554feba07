//! `WaitGuard`, the handle on a declared wait.

use std::future::poll_fn;
use std::sync::Arc;

use unwedge_core::Peer;
use unwedge_core::session::{Answer, AskError, Request, into_error};

use super::actor::Actor;
use super::request::{PendingRequest, RequestHandle};
use crate::runtime::Runtime;

/// A declared wait, from [`Session::wait_for`](crate::Session::wait_for) and its like. It lasts until
/// this is dropped, or any of its sessions leaves.
///
/// If the broker is lost, the session declares the wait again once it has reconnected, and keeps
/// trying for 30 s while the other session is not back. The wait is then for the same id, never for a
/// newcomer with that name.
#[doc = example!(start)]
/// # let hub = Hub::new();
/// # let (parent, child) = (hub.join("parent")?, hub.join("child")?);
/// let waiting = parent.wait_for("child").await?;
/// assert!(matches!(child.ask("parent", "may I?").await, Err(AskError::Deadlock { .. })));
/// drop(waiting);
/// assert!(hub.graph().edges().is_empty());
#[doc = example!(end)]
#[derive(Debug)]
#[must_use = "the wait ends when this is dropped"]
pub struct WaitGuard<R: Runtime> {
    handle: RequestHandle<R>,
    /// The other sessions. There is at least one.
    peers: Vec<Peer>,
}

impl<R: Runtime> WaitGuard<R> {
    /// Submits `wait`, which is a `Declare` or a `DeclareAny`, and awaits its admission.
    pub(super) async fn declare(actor: &Arc<Actor<R>>, wait: Request) -> Result<Self, AskError> {
        let mut request = PendingRequest::new(actor, wait);
        let peers = match request.quick_response().await {
            Ok(Answer::Declared(peer)) => vec![peer],
            // Only a faulty broker admits a wait for nobody.
            Ok(Answer::DeclaredAny(peers)) if !peers.is_empty() => peers,
            other => return Err(into_error(other)),
        };
        Ok(Self { handle: request.handle, peers })
    }

    /// The other session. Of several, it is the first.
    pub fn peer(&self) -> &Peer {
        &self.peers[0]
    }

    /// The other sessions.
    pub fn peers(&self) -> &[Peer] {
        &self.peers
    }

    /// Waits until the wait ends by itself, and tells why: another session left or ended its call,
    /// this session closed, or the wait was refused when it was declared again after a reconnect.
    /// Cancel-safe. The reason is told once: after that, this gives [`AskError::Closed`].
    pub async fn ended(&mut self) -> AskError {
        let response = poll_fn(|cx| self.handle.poll_untimed(cx.waker())).await;
        into_error(response)
    }
}
