//! `Sending`, the future of a message that needs no reply.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use unwedge_core::session::{
    Answer, AskError, Delivery, MessageId, Outgoing, Recipient, Request, into_error,
};

use super::actor::Actor;
use super::request::PendingRequest;
use crate::runtime::Runtime;

/// A plain message on its way, from [`Session::send`](crate::Session::send): a future of its
/// delivery status.
///
/// It is sent when this is first polled, after which its options have no effect.
#[doc = example!(start)]
/// # let hub = Hub::new();
/// # let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
/// let sending = planner.send("worker", "start").no_wake();
/// let id = sending.id();
/// sending.await?;
/// drop(worker); // It leaves without reading.
/// assert_eq!(planner.undelivered().await.unwrap().id(), &id);
#[doc = example!(end)]
#[derive(Debug)]
#[must_use = "a message is sent only when it is awaited"]
pub struct Sending<R: Runtime> {
    request: PendingRequest<R>,
}

impl<R: Runtime> Sending<R> {
    pub(super) fn new(actor: &Arc<Actor<R>>, to: Recipient, text: String) -> Self {
        let outgoing = Outgoing::new(to, text, None);
        Self { request: PendingRequest::new(actor, Request::Send(outgoing)) }
    }

    /// Insists that the message is on disk before this future completes. An unwedge broker does that
    /// for every plain message. On a hub or pi-intercom's broker, the send then fails with
    /// [`AskError::Unsupported`].
    pub fn durable(mut self) -> Self {
        if let Some(outgoing) = self.request.unsent_message() {
            outgoing.durable = true;
        }
        self
    }

    /// Asks that no idle agent be woken for the message.
    pub fn no_wake(mut self) -> Self {
        if let Some(outgoing) = self.request.unsent_message() {
            outgoing.no_wake = true;
        }
        self
    }

    /// The message's id, which its receiver sees, and which an `Undelivered` names.
    pub fn id(&self) -> MessageId {
        self.request.handle.message_id()
    }
}

impl<R: Runtime> Future for Sending<R> {
    type Output = Result<Delivery, AskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match ready!(self.get_mut().request.poll_quick_response(cx)) {
            Ok(Answer::Sent(delivery)) => Poll::Ready(Ok(delivery)),
            other => Poll::Ready(Err(into_error(other))),
        }
    }
}
