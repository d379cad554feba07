//! `Messages`, a session's inbox as a stream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use unwedge_core::session::{AckMode, Token};

use super::link::Link;
use super::message::Message;
use super::token::unordered_token;

/// A `futures` stream of what [`Session::recv`](crate::Session::recv) would give. It does not keep the
/// session from leaving, and ends once the session has closed and no message is left.
#[derive(Debug)]
#[must_use = "a stream does nothing until it is polled"]
pub struct Messages {
    link: Arc<dyn Link>,
    /// Identifies this stream among the session's listeners.
    token: Token,
}

impl Messages {
    pub(super) fn new(link: Arc<dyn Link>) -> Self {
        Self { link, token: unordered_token() }
    }
}

impl futures_lite::Stream for Messages {
    type Item = Message;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Message>> {
        let listener = (self.token, cx.waker());
        let next = ready!(self.link.poll_recv(AckMode::Auto, Some(listener)));
        Poll::Ready(next.map(|unread| Message::new(unread.message, &self.link)))
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        self.link.forget_listener(self.token);
    }
}
