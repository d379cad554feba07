//! All that is under a hub's lock: how sessions join and leave, how a request finds its handler, and
//! how the ledger's events become responses.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Poll, Waker};

use unwedge_core::session::{
    Answer, AskError, RawId, Request, Response, SessionState, TIMED_OUT, Token, Topic, Wakes,
};
use unwedge_core::{
    Cycle, Ended, Ending, Graph, Instant, Ledger, LedgerEvent, Peer, Refusal, SessionDetails,
    SessionId, SessionInfo, Wait, WaitId,
};

use super::members::{JoinError, LedgerEntry, Member, Members};

/// The tag of each wait in the ledger: the request that gets a response when the wait ends.
#[derive(Clone, Copy, Debug)]
pub(super) struct RequestTag {
    pub(super) session: SessionId,
    pub(super) token: Token,
}

/// Who submits a request, and when.
#[derive(Clone, Copy)]
pub(super) struct Submission<'a> {
    pub(super) now: Instant,
    pub(super) session: SessionId,
    /// The token of the new request.
    pub(super) token: Token,
    /// The token of the task that makes the request. `None` stands for the session itself.
    pub(super) task: Option<Token>,
    /// The waker for the response, if the request stays open.
    pub(super) waker: Option<&'a Waker>,
}

impl Submission<'_> {
    #[inline]
    pub(super) fn tag(&self) -> RequestTag {
        RequestTag { session: self.session, token: self.token }
    }
}

/// A hub's ledger and sessions.
///
/// A session first *leaves*, which ends its waits and frees its name. Its futures can still pick up
/// responses and messages. It is *removed* when its link is dropped, so that nothing can look any more.
///
/// # Invariants
/// - The ledger and `members` have the same sessions, including those that have left. So the ledger
///   never gives a member's slab index to a new session.
/// - Each wait in the ledger has an open request, which its tag names. When either ends, the other
///   ends in the same step.
/// - A closed hub has no session that has not left.
#[derive(Debug, Default)]
pub(super) struct HubState {
    pub(super) ledger: Ledger<RequestTag>,
    pub(super) members: Members,
    closed: bool,
}

/// Sessions.
impl HubState {
    pub(super) fn join(&mut self, peer: &Arc<Peer>) -> Result<SessionId, JoinError> {
        // `Peer::new` turns a blank name into none.
        let name = peer.name().ok_or(JoinError::BlankName)?;
        if self.closed {
            return Err(JoinError::Closed);
        }
        if self.members.is_name_taken(name) {
            return Err(JoinError::name_taken(name));
        }

        let id = self.ledger.join();
        self.members.insert(id, peer.clone(), name);
        Ok(id)
    }

    /// Ends a session's requests, its waits and the waits for it. Leaving again does nothing.
    pub(super) fn leave(&mut self, now: Instant, id: SessionId, wakes: &mut Wakes) {
        self.members.close(id, wakes);
        // A broker keeps some waits for a session that may reconnect. A hub's session cannot come
        // back, so the closure keeps none.
        self.ledger.disconnect(now, id, |_| false);
    }

    /// Removes a session whose link is being dropped, and bounces what it has left unread.
    pub(super) fn remove(&mut self, id: SessionId, wakes: &mut Wakes) -> Option<Member> {
        // The session has normally left already. Nothing here sets a deadline, so any time will do.
        let now = Instant::ZERO;
        self.leave(now, id, wakes);
        self.dispatch_ledger_events(wakes);

        while let Some(unread) = self.session(id).remove_unread(|_| true) {
            self.bounce(&unread.message, id, "its receiver left, and a hub keeps no mail", wakes);
        }

        self.ledger.leave(now, id);
        self.members.remove(id)
    }

    /// Makes every session leave, and refuses new ones.
    pub(super) fn close(&mut self, now: Instant, wakes: &mut Wakes) {
        self.closed = true;
        let sessions = self.session_ids();

        // All requests fail before any wait ends, so that each gets `Closed` and none `PeerLeft`.
        for &id in &sessions {
            self.members.close(id, wakes);
        }
        for &id in &sessions {
            self.leave(now, id, wakes);
        }
    }

    /// The sessions in the ledger, without their tasks.
    fn session_ids(&self) -> Vec<SessionId> {
        self.ledger.sessions().filter(|&id| self.ledger.session_of(id) == id).collect()
    }

    #[inline]
    pub(super) fn session(&mut self, id: SessionId) -> &mut SessionState<LedgerEntry> {
        &mut self.members[id].session
    }

    pub(super) fn peer(&self, id: SessionId) -> Peer {
        Peer::clone(&self.members[id].peer)
    }

    pub(super) fn set_status(&mut self, id: SessionId, status: &str) {
        self.members[id].status = Some(status.into());
    }

    fn session_infos(&self) -> Vec<SessionInfo> {
        let mut infos = Vec::new();
        for member in self.members.present() {
            // A hub's session has no model, working folder or pid.
            let details = SessionDetails { status: member.status.clone(), ..Default::default() };
            infos.push(SessionInfo::new(Peer::clone(&member.peer), details));
        }
        infos
    }

    pub(super) fn graph(&self, now: Instant) -> Graph {
        // An ask is unread while its message, whose id is the ask's token, is in an inbox.
        let mut unread_tokens = BTreeSet::new();
        for unread in self.members.iter().flat_map(|member| member.session.inbox()) {
            if let RawId::Hub(number) = unread.message.id.0 {
                unread_tokens.insert(Token(number));
            }
        }

        let peer_of = |id| Some(self.peer(id));
        let is_read = |ask: &Wait<RequestTag>| Some(!unread_tokens.contains(&ask.tag().token));
        let graph = Graph::of(now, &self.ledger, peer_of, is_read);
        graph.with_sessions(self.members.present().iter().map(|member| Peer::clone(&member.peer)))
    }

    /// Walks the whole state, for the loom tests.
    #[cfg(test)]
    pub(super) fn assert_invariants(&self) {
        self.members.assert_invariants();
        let in_ledger = BTreeSet::from_iter(self.session_ids());
        let in_members: BTreeSet<_> = self.members.iter().map(|member| member.id).collect();
        assert_eq!(in_ledger, in_members, "the ledger and the members have different sessions");
        assert!(!self.closed || self.members.present().is_empty(), "a closed hub has a session");
    }
}

/// Requests.
impl HubState {
    /// Starts a request, and returns its first response if that is known at once.
    pub(super) fn submit(
        &mut self,
        submission: Submission<'_>,
        request: &mut Request,
        wakes: &mut Wakes,
    ) -> Poll<Response> {
        if self.session(submission.session).is_closed() {
            return Poll::Ready(Err(AskError::Closed));
        }

        match request {
            Request::Send(outgoing) => self.send(submission, outgoing, wakes),
            Request::Task(kind) => self.begin_task(submission, *kind),
            Request::Acquire(pool, timeout) => self.acquire(submission, pool, *timeout),
            Request::Declare(direction, other) => {
                Poll::Ready(self.declare(submission, *direction, other))
            }
            Request::DeclareAny(others) => Poll::Ready(self.declare_any(submission, others)),
            Request::Block(ask) => Poll::Ready(self.block(submission, *ask)),
            Request::BlockAny(asks) => Poll::Ready(self.block_any(submission, asks)),
            Request::Sessions => Poll::Ready(Ok(Answer::Sessions(self.session_infos()))),
            Request::Graph => Poll::Ready(Ok(Answer::Graph(Box::new(self.graph(submission.now))))),
            Request::Status | Request::Call(_) | Request::Report(_) | Request::CancelWaitsOf(_) => {
                Poll::Ready(Err(AskError::Unsupported))
            }
        }
    }

    /// Gives up on a request. If it is still open, that ends its wait or its task, or frees its slot.
    pub(super) fn withdraw(
        &mut self,
        now: Instant,
        session: SessionId,
        token: Token,
        wakes: &mut Wakes,
    ) {
        match self.session(session).withdraw(token, wakes) {
            Some(LedgerEntry::Wait(wait)) => {
                let Some(waiter) = self.waiter(wait) else { return };
                let cancelled = self.ledger.cancel(now, waiter, wait);
                cancelled.expect("a waiter can always cancel its own open wait");
            }
            Some(LedgerEntry::Task(task)) => self.ledger.leave(now, task),
            None => {}
        }
    }

    /// The ledger's id for whoever submits a request: the task's, or else the session's.
    #[inline]
    pub(super) fn actor(&self, submission: Submission<'_>) -> Result<SessionId, AskError> {
        let Some(task) = submission.task else { return Ok(submission.session) };
        match self.members[submission.session].session.request_data(task) {
            Some(&LedgerEntry::Task(actor)) => Ok(actor),
            // The task was refused. In a session that is not closed, only the limit can cause that.
            _ => Err(self.refusal_error(Refusal::TooManyTasks)),
        }
    }

    /// Keeps a request open for as long as the wait that the ledger has just admitted for it.
    #[inline]
    pub(super) fn open_request(&mut self, submission: Submission<'_>, wait: WaitId) {
        let session = self.session(submission.session);
        session.open(submission.token, LedgerEntry::Wait(wait), submission.waker);
    }

    /// The wait of a request, unless the request has ended.
    pub(super) fn wait_of(&self, session: SessionId, token: Token) -> Option<WaitId> {
        match self.members[session].session.request_data(token)? {
            LedgerEntry::Wait(wait) => Some(*wait),
            LedgerEntry::Task(_) => None,
        }
    }

    /// The session or task that waits in the `wait` of an open request. After `awaited_by`, that is
    /// not the session that has made the request.
    pub(super) fn waiter(&self, wait: WaitId) -> Option<SessionId> {
        let waiter = self.ledger.waiter(wait);
        debug_assert!(waiter.is_some(), "a request has outlived its wait");
        waiter
    }

    /// The error that a user gets for a refusal of the ledger.
    pub(super) fn refusal_error(&self, refusal: Refusal) -> AskError {
        match refusal {
            Refusal::Deadlock { cycle, dependencies, .. } => {
                let peer = |id| Some(self.peer(id));
                AskError::deadlock(Cycle::of(&self.ledger, cycle, dependencies, peer))
            }
            // A claim that may not queue has a timeout of zero, in effect.
            Refusal::NoSlot => TIMED_OUT,
            Refusal::InvalidPool | Refusal::OtherSize { .. } => {
                AskError::invalid_pool(refusal.to_string())
            }
            Refusal::TooManyWaits
            | Refusal::TooManyTasks
            | Refusal::InvalidMembers
            | Refusal::TooManyClaims
            | Refusal::QueueFull
            | Refusal::TooManyPools => AskError::limit(refusal.to_string()),
            _ => AskError::rejected(refusal.to_string()),
        }
    }
}

/// The ledger's deadlines and events.
impl HubState {
    /// Whether any wait has a deadline.
    pub(super) fn has_deadlines(&self) -> bool {
        self.ledger.poll_timeout().is_some()
    }

    /// Runs a step that reads or changes the ledger.
    ///
    /// The waits that are due at `now` end first, so the step sees none of them. Afterwards, the
    /// requests of all waits that the step has ended get their responses.
    #[inline(always)]
    pub(super) fn step_at<T>(
        &mut self,
        now: Instant,
        wakes: &mut Wakes,
        step: impl FnOnce(&mut Self, &mut Wakes) -> T,
    ) -> T {
        if self.ledger.poll_timeout().is_some_and(|deadline| deadline <= now) {
            self.expire(now, wakes);
        }
        let result = step(self, wakes);
        self.dispatch_ledger_events(wakes);
        result
    }

    #[cold]
    fn expire(&mut self, now: Instant, wakes: &mut Wakes) {
        self.ledger.handle_timeout(now);
        self.dispatch_ledger_events(wakes);
    }

    /// Tells the sessions of every wait that has ended, and of every slot that was granted.
    #[inline(always)]
    fn dispatch_ledger_events(&mut self, wakes: &mut Wakes) {
        while let Some(ended) = self.ledger.poll_ended() {
            // The target may be racing its work against `Session::unwanted`.
            self.session(ended.wait().to()).notify(Topic::Endings, wakes);
            // `deliver` has settled a request that was replied to, and `withdraw` has removed one
            // that was cancelled.
            if !matches!(ended.ending(), Ending::Replied | Ending::Cancelled) {
                self.fail_ended_wait(&ended, wakes);
            }
        }
        while let Some(event) = self.ledger.poll_event() {
            self.handle_ledger_event(event, wakes);
        }
    }

    /// Fails the request of an ask or a declared wait that has expired or has lost a session.
    fn fail_ended_wait(&mut self, ended: &Ended<RequestTag>, wakes: &mut Wakes) {
        let wait = ended.wait();
        let error = match ended.ending() {
            // After `awaited_by`, it is the target that holds the request.
            Ending::WaiterLeft => AskError::peer_left(self.peer(wait.from())),
            Ending::TargetLeft => AskError::peer_left(self.peer(wait.to())),
            // The caller has left out replies and cancellations, and `OtherSize` ends only claims.
            _ => TIMED_OUT,
        };
        self.settle(*wait.tag(), Err(error), wakes);
    }

    /// Responds to the request of a claim, or of a wait for any.
    fn handle_ledger_event(&mut self, event: LedgerEvent<RequestTag>, wakes: &mut Wakes) {
        match event {
            LedgerEvent::Granted(id) => {
                // The claim may have ended later in the same step.
                if let Some(claim) = self.ledger.claim(id) {
                    self.settle(*claim.tag(), Ok(Answer::Granted), wakes);
                }
            }
            LedgerEvent::ClaimEnded(_, Ending::TimedOut, claim) => {
                self.settle(*claim.tag(), Err(TIMED_OUT), wakes);
            }
            // Either `member` has left, or an attached ask to it has ended, perhaps with a reply. In
            // the second case `PeerLeft` is untrue, but no user sees it: only `AskAny` attaches asks,
            // and `AskAny::advance` takes this error as the cue to look at the ask's own response.
            LedgerEvent::AnyEnded(_, _, wait, Some(member)) => {
                let error = AskError::peer_left(self.peer(member));
                self.settle(*wait.tag(), Err(error), wakes);
            }
            // The request was withdrawn or its session has left, so it has ended already.
            LedgerEvent::ClaimEnded(..) | LedgerEvent::AnyEnded(.., None) => {}
        }
    }

    #[inline]
    fn settle(&mut self, request: RequestTag, response: Response, wakes: &mut Wakes) {
        self.session(request.session).settle(request.token, response, wakes);
    }
}
