//! One session's open requests, inbox and wakers. It lives under its link's lock.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::error::AskError;
use super::id_map::IdMap;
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
    rest: Option<Vec<Waker>>,
}

impl Wakes {
    #[inline]
    pub(crate) fn push(&mut self, waker: Option<Waker>) {
        match (&self.first, waker) {
            (None, waker) => self.first = waker,
            (Some(_), Some(waker)) => self.rest.get_or_insert_default().push(waker),
            (Some(_), None) => {}
        }
    }

    /// Stores `waker` in `place`, unless it is there already.
    pub(crate) fn store(&mut self, place: &mut Option<Waker>, waker: &Waker) {
        if !place.as_ref().is_some_and(|old| old.will_wake(waker)) {
            self.push(place.replace(waker.clone()));
        }
    }

    #[inline(always)]
    pub(crate) fn wake(self) {
        #[cold]
        fn wake_all(wakers: Vec<Waker>) {
            wakers.into_iter().for_each(Waker::wake);
        }
        let Self { first, rest } = self;
        if let Some(first) = first {
            first.wake();
        }
        if let Some(rest) = rest {
            wake_all(rest);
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
    outcome: Option<Stored>,
    waker: Option<Waker>,
}

/// A [`Response`] in two words, so that a request is cheap to open and to remove.
#[derive(Debug)]
enum Stored {
    Reply(Message),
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

#[derive(Debug)]
pub(crate) struct SessionState<T> {
    requests: IdMap<Token, Open<T>>,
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

    #[inline]
    pub(crate) fn open(&mut self, token: Token, state: T, waker: Option<&Waker>) {
        self.requests.insert(token, Open { state, outcome: None, waker: waker.cloned() });
    }

    /// The link's state for a request that has not ended.
    pub(crate) fn state(&mut self, token: Token) -> Option<&mut T> {
        self.requests
            .get_mut(&token)
            .filter(|request| request.is_open())
            .map(|request| &mut request.state)
    }

    /// Gives a request its outcome, unless it has ended. A reply then goes to the inbox, as late.
    #[inline(always)]
    pub(crate) fn settle(&mut self, token: Token, outcome: Response, wakes: &mut Wakes) {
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
    pub(crate) fn poll_outcome(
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

    fn keep_reply(&mut self, outcome: Stored, wakes: &mut Wakes) {
        if let Stored::Reply(mut reply) = outcome {
            Arc::make_mut(&mut reply.0).late = true;
            self.deliver(reply, wakes);
        }
    }

    #[inline]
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
        self.take_at(self.inbox.iter().position(|it| wanted(&it.message))?)
    }

    #[inline]
    fn take_at(&mut self, index: usize) -> Option<Unread> {
        let unread = if index == 0 { self.inbox.pop_front() } else { self.inbox.remove(index) };
        unread.inspect(|it| self.inbox_bytes -= weight(&it.message))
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

    #[inline]
    pub(crate) fn poll_recv(
        &mut self,
        listener: Option<(Token, &Waker)>,
        wakes: &mut Wakes,
    ) -> Poll<Option<Unread>> {
        let message = self.take_at(0);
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

    #[inline]
    pub(crate) fn notify(&mut self, topic: Topic, wakes: &mut Wakes) {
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
    pub(crate) fn close(&mut self, wakes: &mut Wakes) {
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
        match &self.outcome {
            None => true,
            Some(Stored::Reply(_)) => false,
            Some(Stored::Other(outcome)) => matches!(&**outcome, Ok(it) if it.is_lasting()),
        }
    }
}

fn weight(message: &Message) -> usize {
    message.text().len()
        + message.attachments().iter().map(|file| file.content.len()).sum::<usize>()
}
