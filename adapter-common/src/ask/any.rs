//! Asking several sessions, and taking the first answer.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::Boxed;

use super::error::AskError;
use super::future::Ask;
use super::link::{Answer, Link, Outgoing, Recipient, Request, Response};
use super::message::Message;
use super::request::{InFlight, failure};
use crate::clock;
use crate::runtime::Runtime;

type Reply = Result<Message, AskError>;

/// The same ask to several sessions, from [`Session::ask_any`](crate::Session::ask_any): a future of
/// the first answer.
///
/// The asks are sent when this is first polled. Those still open are withdrawn when it ends or is
/// dropped, and their answers arrive through [`Session::recv`](crate::Session::recv), marked late.
#[must_use = "the asks are sent only when this is awaited"]
pub struct AskAny<R: Runtime> {
    unsent: Option<Question<R>>,
    answer: Option<Boxed<Reply>>,
}

#[derive(Debug)]
struct Question<R: Runtime> {
    /// The wait for any, which is admitted before anything is sent.
    wait: InFlight<R>,
    text: String,
    timeout: Duration,
}

enum Ended {
    Ask(usize, Reply),
    Wait(Response),
}

impl<R: Runtime> AskAny<R> {
    pub(super) fn new(
        link: &Arc<dyn Link>,
        to: Vec<String>,
        text: String,
        timeout: Duration,
    ) -> Self {
        let wait = InFlight::new(link, Request::DeclareAny(to));
        Self { unsent: Some(Question { wait, text, timeout }), answer: None }
    }

    /// Sets how long to wait for an answer. It has no effect once this has been polled.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.unsent.iter_mut().for_each(|question| question.timeout = timeout);
        self
    }
}

impl<R: Runtime> Future for AskAny<R> {
    type Output = Reply;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Reply> {
        let Self { unsent, answer } = self.get_mut();
        if let Some(question) = unsent.take() {
            *answer = Some(question.ask().boxed());
        }
        let reply = answer.as_mut().map_or(Poll::Ready(Err(AskError::Closed)), |it| it.poll(cx));
        answer.take_if(|_| reply.is_ready());
        reply
    }
}

impl<R: Runtime> fmt::Debug for AskAny<R> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("AskAny").field("unsent", &self.unsent).finish_non_exhaustive()
    }
}

impl<R: Runtime> Question<R> {
    async fn ask(self) -> Reply {
        let Self { mut wait, text, timeout } = self;
        let (link, due) = (wait.ticket.link().clone(), clock::now::<R>() + timeout);
        let timed_out = AskError::TimedOut { after: timeout, pool: None };
        let peers = match poll_fn(|cx| wait.poll_within(cx, timeout)).await {
            Some(Ok(Answer::DeclaredAny(peers))) => peers,
            other => return Err(other.map_or(timed_out, failure)),
        };
        let left = due.duration_since(clock::now::<R>());
        let mut asks = Vec::from_iter(peers.iter().map(|peer| {
            let ask = Outgoing::new(Recipient::Named(peer.id().into()), text.clone(), Some(left));
            Ask::<R>::new(&link, Outgoing { ends: Some(wait.ticket.token()), ..ask }, left)
        }));
        asks.iter_mut().for_each(Ask::release);

        let mut wait = Some(wait);
        loop {
            match poll_fn(|cx| poll_ended(cx, &mut asks, wait.as_mut())).await {
                Ended::Ask(_, Err(AskError::TimedOut { .. })) => return Err(timed_out),
                Ended::Ask(index, Err(_)) if asks.len() > 1 => drop(asks.remove(index)),
                Ended::Ask(_, last) => return last,
                Ended::Wait(Ok(Answer::DeclaredAny(_))) => continue,
                // An ask has ended, and its outcome is on its way.
                Ended::Wait(Ok(Answer::Done)) => {
                    wait = None;
                    continue;
                }
                Ended::Wait(Err(AskError::PeerLeft { .. })) => {}
                Ended::Wait(other) => return Err(failure(other)),
            }
            // The rest could be stuck, so waiting on for them is a new admission.
            let rest = asks.iter().map(|ask| ask.request.ticket.token()).collect();
            wait = Some(InFlight::new(&link, Request::BlockAny(rest)));
        }
    }
}

/// The asks come first, since the wait ends with each.
fn poll_ended<R: Runtime>(
    cx: &mut Context<'_>,
    asks: &mut [Ask<R>],
    wait: Option<&mut InFlight<R>>,
) -> Poll<Ended> {
    for (index, ask) in asks.iter_mut().enumerate() {
        if let Poll::Ready(reply) = ask.poll(cx) {
            return Poll::Ready(Ended::Ask(index, reply));
        }
    }
    wait.map_or(Poll::Pending, |wait| wait.poll_now(cx.waker()).map(Ended::Wait))
}
