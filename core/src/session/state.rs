//! One session's open requests, inbox and wakers. An adapter keeps it under a lock.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::task::{Poll, Waker};

use hashbrown::hash_map::Entry;

use super::inbox::{Inbox, LoanEnd, MAX_UNREAD, Progress, Taking, Unread};
use super::{Answer, AskError, Body, IdMap, Response, Token, Undelivered, Wakes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Closing {
    /// The session takes no more requests.
    Begun,
    /// Everything that it sent has been passed on, too.
    Done,
}

/// What a listener waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Inbox,
    Undelivered,
    /// An ask to this session ended, or the session did.
    Endings,
}

/// An open request, with `T` for what the link keeps about it.
#[derive(Clone, Debug)]
struct Open<T> {
    state: T,
    outcome: Option<Stored>,
    waker: Option<Waker>,
}

/// A [`Response`] in two words, so that a request is cheap to open and to remove.
#[derive(Clone, Debug)]
enum Stored {
    Reply(Arc<Body>),
    Other(Box<Response>),
}

impl From<Response> for Stored {
    #[inline]
    fn from(outcome: Response) -> Self {
        match outcome {
            Ok(Answer::Reply(reply)) => Self::Reply(reply),
            other => Self::Other(other.into()),
        }
    }
}

impl From<Stored> for Response {
    #[inline]
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Reply(reply) => Ok(Answer::Reply(reply)),
            Stored::Other(other) => *other,
        }
    }
}

#[derive(Clone, Debug)]
pub struct SessionState<T> {
    requests: IdMap<Token, Open<T>>,
    inbox: Inbox,
    undelivered: VecDeque<Undelivered>,
    listeners: Vec<(Token, Topic, Option<Waker>)>,
    closed: bool,
}

impl<T> Default for SessionState<T> {
    fn default() -> Self {
        let (requests, inbox, undelivered, listeners) = Default::default();
        Self { requests, inbox, undelivered, listeners, closed: false }
    }
}

impl<T> SessionState<T> {
    #[inline]
    pub fn open(&mut self, token: Token, state: T, waker: Option<&Waker>) {
        self.requests.insert(token, Open { state, outcome: None, waker: waker.cloned() });
    }

    /// The link's state for a request that has not ended.
    pub fn state(&mut self, token: Token) -> Option<&mut T> {
        self.requests
            .get_mut(&token)
            .filter(|request| request.is_open())
            .map(|request| &mut request.state)
    }

    /// Gives a request its outcome, unless it has ended. A reply then goes to the inbox, as late.
    #[inline(always)]
    pub fn settle(&mut self, token: Token, outcome: Response, wakes: &mut Wakes) {
        let outcome = Stored::from(outcome);
        match self.requests.get_mut(&token).filter(|request| request.is_open()) {
            Some(request) => {
                request.outcome = Some(outcome);
                wakes.push(request.waker.take());
            }
            None => self.keep_reply(outcome, wakes),
        }
    }

    #[inline]
    pub fn poll_outcome(
        &mut self,
        token: Token,
        waker: &Waker,
        wakes: &mut Wakes,
    ) -> Poll<Response> {
        let Entry::Occupied(mut entry) = self.requests.entry(token) else {
            return Poll::Ready(Err(AskError::Closed));
        };
        let request = entry.get_mut();
        if request.outcome.is_none() {
            wakes.store(&mut request.waker, waker);
        }
        let outcome =
            if request.is_open() { request.outcome.take() } else { entry.remove().outcome };
        outcome.map_or(Poll::Pending, |outcome| Poll::Ready(outcome.into()))
    }

    /// Forgets a request, and returns its state if it had not ended.
    pub fn withdraw(&mut self, token: Token, wakes: &mut Wakes) -> Option<T> {
        let request = self.requests.remove(&token)?;
        let open = request.is_open();
        wakes.push(request.waker);
        // The replier was told that it arrived.
        if let Some(outcome) = request.outcome {
            self.keep_reply(outcome, wakes);
        }
        open.then_some(request.state)
    }

    fn keep_reply(&mut self, outcome: Stored, wakes: &mut Wakes) {
        if let Stored::Reply(mut reply) = outcome {
            Arc::make_mut(&mut reply).late = true;
            self.deliver(reply, 0, wakes);
        }
    }

    /// Puts a message into the inbox, which has been taken `attempts` times before.
    #[inline]
    pub fn deliver(&mut self, message: Arc<Body>, attempts: u32, wakes: &mut Wakes) {
        self.inbox.push(message, attempts);
        self.notify(Topic::Inbox, wakes);
    }

    /// Takes back a message that was on loan, and tells how far it has got.
    pub fn end_loan(&mut self, unread: Unread, end: LoanEnd, wakes: &mut Wakes) -> Progress {
        let progress = self.inbox.end_loan(unread, end);
        if let Progress::Attempts(_) = progress {
            self.notify(Topic::Inbox, wakes);
        }
        progress
    }

    /// Takes out the first unread message that `wanted` picks.
    pub fn take(&mut self, wanted: impl FnMut(&Body) -> bool) -> Option<Unread> {
        self.inbox.take(wanted)
    }

    /// Keeps only the latest, since a session need not look at them.
    pub fn note_undelivered(&mut self, undelivered: Undelivered, wakes: &mut Wakes) {
        if self.undelivered.len() == MAX_UNREAD {
            self.undelivered.pop_front();
        }
        self.undelivered.push_back(undelivered);
        self.notify(Topic::Undelivered, wakes);
    }

    pub fn poll_undelivered(
        &mut self,
        listener: (Token, &Waker),
        wakes: &mut Wakes,
    ) -> Poll<Option<Undelivered>> {
        match self.undelivered.pop_front() {
            None if !self.closed => self.listen(Topic::Undelivered, listener, wakes),
            next => Poll::Ready(next),
        }
    }

    /// The next message, or `None` once the session has closed and none is left.
    #[inline]
    pub fn poll_recv(
        &mut self,
        how: Taking,
        listener: Option<(Token, &Waker)>,
        wakes: &mut Wakes,
    ) -> Poll<Option<Unread>> {
        while let Some(unread) = self.inbox.pop() {
            // Mail could not be acknowledged any more, and so would be handled twice.
            if !(self.closed && how == Taking::OnLoan && unread.message.is_mail()) {
                return Poll::Ready(Some(unread));
            }
        }
        match listener {
            _ if self.closed => Poll::Ready(None),
            Some(listener) => self.listen(Topic::Inbox, listener, wakes),
            None => Poll::Pending,
        }
    }

    /// The oldest unread message that should wake an agent, or `None` once the session has closed.
    pub fn poll_peek(
        &mut self,
        listener: (Token, &Waker),
        wakes: &mut Wakes,
    ) -> Poll<Option<Arc<Body>>> {
        let waking = self.inbox().find(|unread| !unread.message.no_wake);
        match waking.map(|unread| unread.message.clone()) {
            _ if self.closed => Poll::Ready(None),
            None => self.listen(Topic::Inbox, listener, wakes),
            waking => Poll::Ready(waking),
        }
    }

    /// The unread messages, oldest first.
    pub fn inbox(&self) -> impl ExactSizeIterator<Item = &Unread> {
        self.inbox.iter()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.inbox.is_full()
    }

    /// Arranges one wake-up, and is always pending.
    fn listen<U>(
        &mut self,
        topic: Topic,
        (token, waker): (Token, &Waker),
        wakes: &mut Wakes,
    ) -> Poll<U> {
        match self.listeners.iter_mut().find(|(known, ..)| *known == token) {
            Some((.., place)) => wakes.store(place, waker),
            None => self.listeners.push((token, topic, Some(waker.clone()))),
        }
        Poll::Pending
    }

    pub fn forget_listener(&mut self, token: Token, wakes: &mut Wakes) {
        self.listeners
            .extract_if(.., |(known, ..)| *known == token)
            .for_each(|(.., waker)| wakes.push(waker));
    }

    #[inline]
    pub fn notify(&mut self, topic: Topic, wakes: &mut Wakes) {
        if let [(_, only, _)] = self.listeners[..]
            && only == topic
        {
            wakes.push(self.listeners.pop().and_then(|(.., waker)| waker));
        } else if !self.listeners.is_empty() {
            let told = self.listeners.extract_if(.., |(_, wanted, _)| *wanted == topic);
            told.for_each(|(.., waker)| wakes.push(waker));
        }
    }

    /// Ends every open request. What has arrived can still be picked up.
    pub fn close(&mut self, wakes: &mut Wakes) {
        self.closed = true;
        let mut open = Vec::from_iter(self.requests.iter_mut().filter(|(_, it)| it.is_open()));
        open.sort_unstable_by_key(|(token, _)| **token);
        for (_, request) in open {
            request.outcome = Some(Err(AskError::Closed).into());
            wakes.push(request.waker.take());
        }
        self.listeners.drain(..).for_each(|(.., waker)| wakes.push(waker));
    }

    /// Ready if the session is closed, and its link has `reached` the `wanted` stage.
    pub fn poll_closed(
        &mut self,
        wanted: Closing,
        reached: Closing,
        listener: Option<(Token, &Waker)>,
        wakes: &mut Wakes,
    ) -> Poll<()> {
        self.poll_ending(self.closed && reached >= wanted, listener, wakes)
    }

    /// Ready if what a listener waits for `has_ended`. Otherwise the next ending wakes that listener.
    pub fn poll_ending(
        &mut self,
        has_ended: bool,
        listener: Option<(Token, &Waker)>,
        wakes: &mut Wakes,
    ) -> Poll<()> {
        if has_ended {
            return Poll::Ready(());
        }
        match listener {
            Some(listener) => self.listen(Topic::Endings, listener, wakes),
            None => Poll::Pending,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }
}

impl<T> Open<T> {
    fn is_open(&self) -> bool {
        match &self.outcome {
            None => true,
            Some(Stored::Reply(_)) => false,
            Some(Stored::Other(outcome)) => matches!(&**outcome, Ok(it) if it.is_lasting()),
        }
    }
}
