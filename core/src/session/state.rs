//! The meeting point of one session's futures and its hub or client.
//!
//! The hub or client [opens](SessionState::open) each request here, and later
//! [settles](SessionState::settle) it with a response. The request's future
//! [polls](SessionState::poll_response) for that response, or [withdraws](SessionState::withdraw) the
//! request when it is dropped. Messages that answer no open ask are
//! [delivered](SessionState::deliver) to the inbox, where futures [poll](SessionState::poll_recv) for
//! them.
//!
//! An adapter keeps the state under a lock, so no method wakes or drops a waker. Each hands its wakers
//! to a [`Wakes`] instead.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::task::{Poll, Waker};

use hashbrown::hash_map::Entry;

use super::inbox::{AckMode, Disposition, Inbox, MAX_UNREAD, Progress, Unread};
use super::listeners::{Listener, Listeners, Topic};
use super::{Answer, AskError, Body, IdMap, Response, Token, Undelivered, Wakes};

/// The stages of closing a session, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Closing {
    /// The session takes no more requests.
    Begun,
    /// Everything that it has sent has been passed on, too.
    Done,
}

/// One session's requests, inbox and wakers. `T` is what its hub or client keeps for each request.
///
/// # Invariants
/// - A request ends once: no response replaces a final one.
/// - No reply is lost. One that its ask cannot take any more goes to the inbox, marked late.
/// - A request that has a response to pick up has no waker, since that has been woken.
/// - A closed session has no open request.
#[derive(Clone, Debug)]
pub struct SessionState<T> {
    /// Each request, until its future has picked up the final response or has withdrawn it.
    requests: IdMap<Token, RequestState<T>>,
    inbox: Inbox,
    /// The session's own messages that have bounced, oldest first.
    undelivered: VecDeque<Undelivered>,
    listeners: Listeners,
    closed: bool,
}

impl<T> Default for SessionState<T> {
    fn default() -> Self {
        Self {
            requests: IdMap::default(),
            inbox: Inbox::default(),
            undelivered: VecDeque::new(),
            listeners: Listeners::default(),
            closed: false,
        }
    }
}

/// Requests.
impl<T> SessionState<T> {
    /// Adds a request. Its first response wakes `waker`.
    #[inline(always)]
    pub fn open(&mut self, token: Token, data: T, waker: Option<&Waker>) {
        debug_assert!(!self.closed, "a closed session takes no requests");
        debug_assert!(!self.requests.contains_key(&token), "a token was used twice");
        self.requests.insert(token, RequestState { data, response: None, waker: waker.cloned() });
    }

    /// The data that a request was opened with, unless the request has ended.
    pub fn request_data(&self, token: Token) -> Option<&T> {
        let request = self.requests.get(&token)?;
        if request.is_open() { Some(&request.data) } else { None }
    }

    /// The tokens of the requests that have yet to get their final response, in no order.
    pub fn open_requests(&self) -> impl Iterator<Item = Token> {
        self.requests.iter().filter(|(_, request)| request.is_open()).map(|(&token, _)| token)
    }

    /// Gives a request a response, unless the request has ended.
    ///
    /// The response replaces a lasting answer that has not been picked up. So a future never sees
    /// the grant of a slot that was lost before it looked.
    #[inline(always)]
    pub fn settle(&mut self, token: Token, response: Response, wakes: &mut Wakes) {
        let response = CompactResponse::from(response);
        match self.requests.get_mut(&token) {
            Some(request) if request.is_open() => {
                request.response = Some(response);
                wakes.push(request.waker.take());
            }
            _ => self.keep_late_reply(response, wakes),
        }
    }

    /// Picks up a request's response, or else has the response wake `waker`. The request is
    /// forgotten once its final response has been picked up, and a further poll gives `Closed`.
    #[inline(always)]
    pub fn poll_response(
        &mut self,
        token: Token,
        waker: &Waker,
        wakes: &mut Wakes,
    ) -> Poll<Response> {
        let Entry::Occupied(mut entry) = self.requests.entry(token) else {
            return Poll::Ready(Err(AskError::Closed));
        };
        let request = entry.get_mut();
        let Some(response) = request.response.take() else {
            wakes.store(&mut request.waker, waker);
            return Poll::Pending;
        };

        if response.is_final() {
            entry.remove();
        }
        Poll::Ready(response.into())
    }

    /// Forgets a request. If it was still open, this returns its data, so that the caller can end
    /// its wait or free its slot.
    pub fn withdraw(&mut self, token: Token, wakes: &mut Wakes) -> Option<T> {
        let request = self.requests.remove(&token)?;
        let was_open = request.is_open();
        wakes.push(request.waker);
        if let Some(response) = request.response {
            self.keep_late_reply(response, wakes);
        }
        if was_open { Some(request.data) } else { None }
    }

    /// Disposes of a response that no future will pick up. A reply goes to the inbox, because its
    /// sender has been told that it arrived. Any other response concerned only the request's future.
    fn keep_late_reply(&mut self, response: CompactResponse, wakes: &mut Wakes) {
        if let CompactResponse::Reply(mut reply) = response {
            Arc::make_mut(&mut reply).late = true;
            let failed_attempts = 0;
            self.deliver(reply, failed_attempts, wakes);
        }
    }
}

/// Messages.
impl<T> SessionState<T> {
    /// Puts a message into the inbox. `attempts` is how many earlier attempts to handle it have failed.
    #[inline]
    pub fn deliver(&mut self, message: Arc<Body>, attempts: u32, wakes: &mut Wakes) {
        self.inbox.push(message, attempts);
        self.listeners.notify(Topic::Inbox, wakes);
    }

    /// Reads the next message, or gives `None` once the session has closed and no message is left.
    /// If it is pending, the next message wakes the `listener`.
    #[inline]
    pub fn poll_recv(
        &mut self,
        mode: AckMode,
        listener: Option<Listener<'_>>,
        wakes: &mut Wakes,
    ) -> Poll<Option<Unread>> {
        // A closed session cannot acknowledge mail, so the broker will deliver that again. Handing
        // it out here as well would have it handled twice. `AckMode::Auto` does hand it out, since
        // `Session::recv` promises to give what is left after closing, and warns of the duplicate.
        let skips_mail = self.closed && mode == AckMode::Manual;
        while let Some(unread) = self.inbox.pop() {
            if skips_mail && unread.message.is_mail() {
                continue;
            }
            return Poll::Ready(Some(unread));
        }

        if self.closed {
            return Poll::Ready(None);
        }
        if let Some(listener) = listener {
            self.listeners.register(Topic::Inbox, listener, wakes);
        }
        Poll::Pending
    }

    /// The oldest unread message that should wake an agent, or `None` once the session has closed.
    /// The message stays in the inbox.
    pub fn poll_peek(
        &mut self,
        listener: Listener<'_>,
        wakes: &mut Wakes,
    ) -> Poll<Option<Arc<Body>>> {
        if self.closed {
            return Poll::Ready(None);
        }
        if let Some(unread) = self.inbox.iter().find(|unread| !unread.message.no_wake) {
            return Poll::Ready(Some(unread.message.clone()));
        }
        self.listeners.register(Topic::Inbox, listener, wakes);
        Poll::Pending
    }

    /// Ends an attempt to handle a message that was read with [`AckMode::Manual`].
    pub fn end_attempt(
        &mut self,
        unread: Unread,
        disposition: Disposition,
        wakes: &mut Wakes,
    ) -> Progress {
        let progress = self.inbox.end_attempt(unread, disposition);
        let is_requeued = !progress.is_final();
        if is_requeued {
            self.listeners.notify(Topic::Inbox, wakes);
        }
        progress
    }

    /// Removes the oldest unread message that `matches`.
    pub fn remove_unread(&mut self, matches: impl Fn(&Body) -> bool) -> Option<Unread> {
        self.inbox.remove_first(matches)
    }

    /// The unread messages, oldest first.
    pub fn inbox(&self) -> impl ExactSizeIterator<Item = &Unread> {
        self.inbox.iter()
    }

    /// Whether the inbox has reached one of its limits.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.inbox.is_full()
    }

    /// Records that one of this session's messages has bounced. A session need never look at these
    /// records, so only the latest [`MAX_UNREAD`] are kept.
    pub fn note_undelivered(&mut self, undelivered: Undelivered, wakes: &mut Wakes) {
        if self.undelivered.len() == MAX_UNREAD {
            self.undelivered.pop_front();
        }
        self.undelivered.push_back(undelivered);
        self.listeners.notify(Topic::Undelivered, wakes);
    }

    /// The next message to have bounced, or `None` once the session has closed and none is left.
    pub fn poll_undelivered(
        &mut self,
        listener: Listener<'_>,
        wakes: &mut Wakes,
    ) -> Poll<Option<Undelivered>> {
        if let Some(undelivered) = self.undelivered.pop_front() {
            return Poll::Ready(Some(undelivered));
        }
        if self.closed {
            return Poll::Ready(None);
        }
        self.listeners.register(Topic::Undelivered, listener, wakes);
        Poll::Pending
    }
}

/// Listeners, and closing.
impl<T> SessionState<T> {
    /// Wakes the listeners of `topic`.
    #[inline]
    pub fn notify(&mut self, topic: Topic, wakes: &mut Wakes) {
        self.listeners.notify(topic, wakes);
    }

    /// Removes a listener whose future is being dropped.
    pub fn forget_listener(&mut self, token: Token, wakes: &mut Wakes) {
        self.listeners.remove(token, wakes);
    }

    /// Ready if what the caller waits for `has_ended`. Otherwise the next event of
    /// [`Topic::Endings`] wakes the `listener`.
    pub fn poll_ending(
        &mut self,
        has_ended: bool,
        listener: Option<Listener<'_>>,
        wakes: &mut Wakes,
    ) -> Poll<()> {
        if has_ended {
            return Poll::Ready(());
        }
        if let Some(listener) = listener {
            self.listeners.register(Topic::Endings, listener, wakes);
        }
        Poll::Pending
    }

    /// Ready once the session is closed, and its link has `reached` at least the `wanted` stage.
    pub fn poll_closed(
        &mut self,
        wanted: Closing,
        reached: Closing,
        listener: Option<Listener<'_>>,
        wakes: &mut Wakes,
    ) -> Poll<()> {
        self.poll_ending(self.closed && reached >= wanted, listener, wakes)
    }

    /// Fails every open request, and wakes every listener. Final responses and unread messages can
    /// still be picked up.
    pub fn close(&mut self, wakes: &mut Wakes) {
        self.closed = true;

        let mut open: Vec<_> =
            self.requests.iter_mut().filter(|(_, request)| request.is_open()).collect();
        // The order of the wake-ups should not depend on the hash map.
        open.sort_unstable_by_key(|(token, _)| **token);
        for (_, request) in open {
            request.response = Some(Err(AskError::Closed).into());
            wakes.push(request.waker.take());
        }

        self.listeners.notify_all(wakes);
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Walks the whole state, for the model checks.
    ///
    /// # Panics
    /// If an invariant is broken.
    pub fn assert_invariants(&self) {
        for request in self.requests.values() {
            let has_missed_a_wake = request.response.is_some() && request.waker.is_some();
            assert!(!has_missed_a_wake, "a response has not woken its future");
            assert!(!(self.closed && request.is_open()), "a closed session has an open request");
        }
        self.inbox.assert_invariants();
        self.listeners.assert_invariants();
    }
}

/// One request of a session.
#[derive(Clone, Debug)]
struct RequestState<T> {
    data: T,
    /// The response that the request's future has yet to pick up.
    response: Option<CompactResponse>,
    waker: Option<Waker>,
}

impl<T> RequestState<T> {
    /// Whether the request has yet to get its final response.
    #[inline]
    fn is_open(&self) -> bool {
        !self.response.as_ref().is_some_and(CompactResponse::is_final)
    }
}

/// A [`Response`] that takes only two words, so that a request is cheap to insert and to remove. A
/// reply, which is the common case, needs no further allocation.
#[derive(Clone, Debug)]
enum CompactResponse {
    Reply(Arc<Body>),
    Other(Box<Response>),
}

impl CompactResponse {
    /// Whether this response ends its request.
    #[inline]
    fn is_final(&self) -> bool {
        match self {
            Self::Reply(_) => true,
            Self::Other(response) => !matches!(&**response, Ok(answer) if answer.is_lasting()),
        }
    }
}

impl From<Response> for CompactResponse {
    #[inline]
    fn from(response: Response) -> Self {
        match response {
            Ok(Answer::Reply(reply)) => Self::Reply(reply),
            other => Self::Other(Box::new(other)),
        }
    }
}

impl From<CompactResponse> for Response {
    #[inline]
    fn from(response: CompactResponse) -> Self {
        match response {
            CompactResponse::Reply(reply) => Ok(Answer::Reply(reply)),
            CompactResponse::Other(other) => *other,
        }
    }
}
