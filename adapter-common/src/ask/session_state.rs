//! One session's open requests, inbox and wakers. It lives under its link's lock.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::error::AskError;
use super::link::{Answer, Closing, Response, Token, Unread};
use super::message::{Message, Undelivered};

/// The most unread messages, and the most bytes of them, that a session holds.
pub(crate) const MAX_UNREAD: usize = 65_536;
pub(crate) const MAX_UNREAD_BYTES: usize = 64 << 20;

/// Wakers to be woken once the lock is released, since a waker may run any code, also when dropped.
#[derive(Debug, Default)]
pub(crate) struct Wakes {
    /// Nearly always there is just one, which needs no allocation.
    first: Option<Waker>,
    rest: Vec<Waker>,
}

impl Wakes {
    pub(crate) fn push(&mut self, waker: Option<Waker>) {
        match self.first {
            None => self.first = waker,
            Some(_) => self.rest.extend(waker),
        }
    }

    /// Stores `waker` in `place`, unless it is there already.
    pub(crate) fn store(&mut self, place: &mut Option<Waker>, waker: &Waker) {
        if !place.as_ref().is_some_and(|old| old.will_wake(waker)) {
            self.push(place.replace(waker.clone()));
        }
    }

    #[inline]
    pub(crate) fn wake(self) {
        if let Some(first) = self.first {
            first.wake();
            self.rest.into_iter().for_each(Waker::wake);
        }
    }
}

/// What a listener waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Inbox,
    Undelivered,
    /// An ask to this session ended, or the session did.
    Endings,
}

/// An open request, with `T` for what the link keeps about it.
#[derive(Debug)]
struct Open<T> {
    state: T,
    outcome: Option<Response>,
    waker: Option<Waker>,
}

#[derive(Debug)]
pub(crate) struct SessionState<T> {
    requests: BTreeMap<Token, Open<T>>,
    inbox: VecDeque<Unread>,
    inbox_bytes: usize,
    /// How many messages have come.
    arrivals: u64,
    undelivered: VecDeque<Undelivered>,
    listeners: Vec<(Token, Topic, Option<Waker>)>,
    closed: bool,
}

impl<T> SessionState<T> {
    pub(crate) fn new() -> Self {
        let (requests, inbox, undelivered, listeners) = Default::default();
        Self { requests, inbox, inbox_bytes: 0, arrivals: 0, undelivered, listeners, closed: false }
    }

    pub(crate) fn open(&mut self, token: Token, state: T, waker: &Waker) {
        self.requests.insert(token, Open { state, outcome: None, waker: Some(waker.clone()) });
    }

    /// The link's state for a request that has not ended.
    pub(crate) fn state(&mut self, token: Token) -> Option<&mut T> {
        self.requests
            .get_mut(&token)
            .filter(|request| request.is_open())
            .map(|request| &mut request.state)
    }

    /// Gives a request its outcome, unless it has ended. A reply then goes to the inbox, as late.
    pub(crate) fn settle(&mut self, token: Token, outcome: Response, wakes: &mut Wakes) {
        match self.requests.get_mut(&token).filter(|request| request.is_open()) {
            Some(request) => {
                request.outcome = Some(outcome);
                wakes.push(request.waker.take());
            }
            None => self.keep_reply(outcome, wakes),
        }
    }

    pub(crate) fn poll_outcome(
        &mut self,
        token: Token,
        waker: &Waker,
        wakes: &mut Wakes,
    ) -> Poll<Response> {
        let Some(request) = self.requests.get_mut(&token) else {
            return Poll::Ready(Err(AskError::Closed));
        };
        let Some(outcome) = request.outcome.take() else {
            wakes.store(&mut request.waker, waker);
            return Poll::Pending;
        };
        if !outcome.as_ref().is_ok_and(Answer::is_lasting) {
            self.requests.remove(&token);
        }
        Poll::Ready(outcome)
    }

    /// Forgets a request, and returns its state if it had not ended.
    pub(crate) fn withdraw(&mut self, token: Token, wakes: &mut Wakes) -> Option<T> {
        let request = self.requests.remove(&token)?;
        let open = request.is_open();
        wakes.push(request.waker);
        // The replier was told that it arrived.
        if let Some(outcome) = request.outcome {
            self.keep_reply(outcome, wakes);
        }
        open.then_some(request.state)
    }

    fn keep_reply(&mut self, outcome: Response, wakes: &mut Wakes) {
        if let Ok(Answer::Reply(mut reply)) = outcome {
            Arc::make_mut(&mut reply.0).late = true;
            self.deliver(reply, wakes);
        }
    }

    pub(crate) fn deliver(&mut self, message: Message, wakes: &mut Wakes) {
        self.inbox_bytes += weight(&message);
        self.arrivals += 1;
        self.inbox.push_back(Unread { place: self.arrivals, message });
        self.notify(Topic::Inbox, wakes);
    }

    pub(crate) fn put_back(&mut self, unread: Unread, wakes: &mut Wakes) {
        self.inbox_bytes += weight(&unread.message);
        self.inbox.insert(self.inbox.partition_point(|it| it.place < unread.place), unread);
        self.notify(Topic::Inbox, wakes);
    }

    /// Takes out the first unread message that `wanted` picks.
    pub(crate) fn take(&mut self, mut wanted: impl FnMut(&Message) -> bool) -> Option<Unread> {
        let unread = self.inbox.remove(self.inbox.iter().position(|it| wanted(&it.message))?)?;
        self.inbox_bytes -= weight(&unread.message);
        Some(unread)
    }

    /// Keeps only the latest, since a session need not look at them.
    pub(crate) fn note_undelivered(&mut self, undelivered: Undelivered, wakes: &mut Wakes) {
        if self.undelivered.len() == MAX_UNREAD {
            self.undelivered.pop_front();
        }
        self.undelivered.push_back(undelivered);
        self.notify(Topic::Undelivered, wakes);
    }

    pub(crate) fn poll_undelivered(
        &mut self,
        listener: (Token, &Waker),
        wakes: &mut Wakes,
    ) -> Poll<Option<Undelivered>> {
        match self.undelivered.pop_front() {
            None if !self.closed => self.listen(Topic::Undelivered, listener, wakes),
            next => Poll::Ready(next),
        }
    }

    pub(crate) fn poll_recv(
        &mut self,
        listener: Option<(Token, &Waker)>,
        wakes: &mut Wakes,
    ) -> Poll<Option<Unread>> {
        let message = self.take(|_| true);
        if message.is_some() || self.closed {
            return Poll::Ready(message);
        }
        listener.map_or(Poll::Pending, |listener| self.listen(Topic::Inbox, listener, wakes))
    }

    pub(crate) fn poll_peek(
        &mut self,
        listener: (Token, &Waker),
        wakes: &mut Wakes,
    ) -> Poll<Option<Message>> {
        let waking = self.inbox().find(|message| message.should_wake()).cloned();
        match waking {
            _ if self.closed => Poll::Ready(None),
            None => self.listen(Topic::Inbox, listener, wakes),
            waking => Poll::Ready(waking),
        }
    }

    pub(crate) fn inbox(&self) -> impl Iterator<Item = &Message> {
        self.inbox.iter().map(|unread| &unread.message)
    }

    pub(crate) fn unread(&self) -> usize {
        self.inbox.len()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.inbox.len() >= MAX_UNREAD || self.inbox_bytes >= MAX_UNREAD_BYTES
    }

    /// Arranges one wake-up, and is always pending.
    pub(crate) fn listen<U>(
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

    pub(crate) fn forget_listener(&mut self, token: Token, wakes: &mut Wakes) {
        self.listeners
            .extract_if(.., |(known, ..)| *known == token)
            .for_each(|(.., waker)| wakes.push(waker));
    }

    pub(crate) fn notify(&mut self, topic: Topic, wakes: &mut Wakes) {
        self.listeners
            .extract_if(.., |(_, wanted, _)| *wanted == topic)
            .for_each(|(.., waker)| wakes.push(waker));
    }

    /// Ends every open request. What has arrived can still be picked up.
    pub(crate) fn close(&mut self, wakes: &mut Wakes) {
        self.closed = true;
        for request in self.requests.values_mut().filter(|request| request.is_open()) {
            request.outcome = Some(Err(AskError::Closed));
            wakes.push(request.waker.take());
        }
        self.listeners.drain(..).for_each(|(.., waker)| wakes.push(waker));
    }

    /// Ready if the session is closed, and its link has `reached` the `wanted` stage.
    pub(crate) fn poll_closed(
        &mut self,
        wanted: Closing,
        reached: Closing,
        listener: Option<(Token, &Waker)>,
        wakes: &mut Wakes,
    ) -> Poll<()> {
        if self.closed && reached >= wanted {
            return Poll::Ready(());
        }
        listener.map_or(Poll::Pending, |listener| self.listen(Topic::Endings, listener, wakes))
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }
}

impl<T> Open<T> {
    fn is_open(&self) -> bool {
        self.outcome.as_ref().is_none_or(|outcome| outcome.as_ref().is_ok_and(Answer::is_lasting))
    }
}

fn weight(message: &Message) -> usize {
    message.text().len()
        + message.attachments().iter().map(|file| file.content.len()).sum::<usize>()
}
