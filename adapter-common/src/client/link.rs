//! The `Link` through which a session uses a broker.

use std::fmt;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use unwedge_core::{Instant, Peer};
use unwedge_protocol::client::{Need, Progress};

use super::convert::{self, request_id};
use super::state::Locked;
use crate::ask::link::{Closing, Link, LoanEnd, Request, Response, Taking, Token, Unread};
use crate::ask::message::{Id, Message, MessageId, Undelivered};
use crate::ask::session_state::Topic;
use crate::clock;
use crate::runtime::Runtime;

pub(super) struct BrokerLink<R: Runtime> {
    pub(super) me: Peer,
    pub(super) state: Arc<Locked<R>>,
}

/// Every handle leads here, and must not print the session's messages.
impl<R: Runtime> fmt::Debug for BrokerLink<R> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("BrokerLink").field("me", &self.me).finish_non_exhaustive()
    }
}

impl<R: Runtime> Link for BrokerLink<R> {
    fn me(&self) -> &Peer {
        &self.me
    }

    fn message_id(&self, token: Token) -> MessageId {
        MessageId(Id::Wire(self.state.with(|it, _| it.client.message_id(request_id(token))).into()))
    }

    fn submit(
        &self,
        _: Instant,
        token: Token,
        request: &mut Request,
        waker: &Waker,
    ) -> Poll<Response> {
        let (now, request) = (clock::now_with_date::<R>(), convert::request(request)?);
        self.state.with(|state, _| {
            state.client.submit(now, request_id(token), request).map_err(convert::error)?;
            state.session.open(token, (), Some(waker));
            Poll::Pending
        })
    }

    fn poll_outcome(&self, _: Instant, token: Token, waker: &Waker) -> Poll<Response> {
        self.state.with(|state, wakes| state.session.poll_outcome(token, waker, wakes))
    }

    fn withdraw(&self, token: Token) {
        self.state.with(|state, wakes| {
            state.session.withdraw(token, wakes);
            state.client.withdraw(request_id(token));
        });
    }

    fn release(&self, _: Instant, token: Token) {
        self.state.with(|state, _| state.client.release(request_id(token)));
    }

    fn poll_recv(&self, how: Taking, listener: Option<(Token, &Waker)>) -> Poll<Option<Unread>> {
        self.state.with(|state, wakes| {
            if state.session.is_full() {
                wakes.push(state.driver.take());
            }
            while let Some(unread) = ready!(state.session.poll_recv(listener, wakes)) {
                let message = &unread.message;
                match how {
                    Taking::ForGood => state.report(message, Progress::Handled),
                    // It could not be acknowledged, and so would be handled twice.
                    Taking::OnLoan if state.session.is_closed() && message.is_kept() => continue,
                    Taking::OnLoan => {
                        state.report(message, Progress::Attempts(message.0.attempts + 1))
                    }
                }
                state.report_read(message, true);
                return Poll::Ready(Some(unread));
            }
            Poll::Ready(None)
        })
    }

    fn poll_peek(&self, listener: (Token, &Waker)) -> Poll<Option<Message>> {
        self.state.with(|state, wakes| state.session.poll_peek(listener, wakes))
    }

    fn end_loan(&self, unread: Unread, end: LoanEnd) {
        self.state.with(|state, wakes| {
            let progress = match end {
                LoanEnd::Handled => Progress::Handled,
                LoanEnd::Returned => Progress::Attempts(unread.message.0.attempts),
                LoanEnd::GivenUp => Progress::Rejected,
            };
            state.report(&unread.message, progress);
            if end == LoanEnd::Returned {
                state.report_read(&unread.message, false);
                state.session.put_back(unread, wakes);
            }
        });
    }

    fn poll_undelivered(&self, listener: (Token, &Waker)) -> Poll<Option<Undelivered>> {
        self.state.with(|state, wakes| state.session.poll_undelivered(listener, wakes))
    }

    fn poll_unwanted(&self, _: Instant, ask: &Message, listener: (Token, &Waker)) -> Poll<()> {
        let id = ask.id().to_string();
        self.state.with(|state, wakes| match state.client.is_wanted(ask.from().id(), &id) {
            true => state.session.listen(Topic::Endings, listener, wakes),
            false => Poll::Ready(()),
        })
    }

    fn poll_closed(&self, stage: Closing, listener: Option<(Token, &Waker)>) -> Poll<()> {
        self.state.with(|state, wakes| {
            let ended = state.client.need() == Need::Nothing;
            let reached = if ended { Closing::Done } else { Closing::Begun };
            state.session.poll_closed(stage, reached, listener, wakes)
        })
    }

    fn forget_listener(&self, listener: Token) {
        self.state.with(|state, wakes| state.session.forget_listener(listener, wakes));
    }

    fn unread(&self) -> usize {
        self.state.with(|state, _| state.session.unread())
    }

    fn set_status(&self, status: &str) {
        self.state.with(|state, _| state.client.set_status(status));
    }

    fn close(&self, now: Instant) {
        self.state.with(|state, _| state.client.close(now));
    }
}
