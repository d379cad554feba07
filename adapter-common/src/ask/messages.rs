//! `Messages`, a session's inbox as a stream.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use unwedge_core::session::{Taking, Token};

use super::link::{Link, fresh_token};
use super::message::Message;

/// A `futures` stream of what [`Session::recv`](crate::Session::recv) would give. It does not keep the
/// session from leaving, and ends once that has closed and no message is left.
#[derive(Debug)]
#[must_use = "a stream does nothing until it is polled"]
pub struct Messages {
    link: Arc<dyn Link>,
    token: Token,
}

impl Messages {
    pub(super) fn new(link: Arc<dyn Link>) -> Self {
        Self { link, token: fresh_token() }
    }
}

impl futures_lite::Stream for Messages {
    type Item = Message;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Message>> {
        let next = self.link.poll_recv(Taking::ForGood, Some((self.token, cx.waker())));
        next.map(|next| Some(Message::new(next?.message, &self.link)))
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        self.link.forget_listener(self.token);
    }
}
