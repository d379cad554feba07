//! A hub's requests that send no message: tasks, declared waits, claims on slots, and the releasing
//! and blocking of an ask.
//!
//! Each translates names and tokens into the ledger's ids, gives the ledger one command, and keeps the
//! request open if the ledger has admitted a wait.

use std::task::Poll;
use std::time::Duration;

use unwedge_core::session::{Answer, AskError, Direction, Response, Token};
use unwedge_core::{Instant, Peer, Pool, SessionId, TaskKind, WaitId};

use super::members::LedgerEntry;
use super::state::{HubState, Submission};

impl HubState {
    /// Begins a task. Unless it is refused, its request stays pending until it is withdrawn.
    pub(super) fn begin_task(
        &mut self,
        submission: Submission<'_>,
        kind: TaskKind,
    ) -> Poll<Response> {
        let parent = self.actor(submission)?;
        let begun = self.ledger.begin_task(submission.now, parent, kind, submission.tag());
        let task = begun.map_err(|refusal| self.refusal_error(refusal))?;

        self.session(submission.session).open(submission.token, LedgerEntry::Task(task), None);
        Poll::Pending
    }

    /// Declares a wait between the submitter and the session with this name or id.
    pub(super) fn declare(
        &mut self,
        submission: Submission<'_>,
        direction: Direction,
        name: &str,
    ) -> Response {
        // A hub has no calls.
        if direction == Direction::AwaitedByCall {
            return Err(AskError::Unsupported);
        }
        let other = self.members.find(name)?;

        let now = submission.now;
        let admitted = if direction == Direction::WaitsFor {
            let actor = self.actor(submission)?;
            self.ledger.declare(now, actor, other, submission.tag())
        } else {
            // Only its parent may wait for a task, so this wait is for the whole session.
            self.ledger.declare(now, other, submission.session, submission.tag())
        };
        let wait = admitted.map_err(|refusal| self.refusal_error(refusal))?;

        self.open_request(submission, wait);
        Ok(Answer::Declared(self.peer(other)))
    }

    /// Declares a wait for any of the sessions with these names or ids.
    pub(super) fn declare_any(&mut self, submission: Submission<'_>, names: &[String]) -> Response {
        let mut others = Vec::with_capacity(names.len());
        for name in names {
            others.push(self.members.find(name)?);
        }

        let actor = self.actor(submission)?;
        let admitted = self.ledger.declare_any(submission.now, actor, &others, submission.tag());
        let wait = admitted.map_err(|refusal| self.refusal_error(refusal))?;

        self.open_request(submission, wait);
        Ok(Answer::DeclaredAny(self.peers_awaited_by(wait)))
    }

    /// Removes the edge of an ask, or of the wait for a task, unless that has ended.
    pub(super) fn release(&mut self, now: Instant, session: SessionId, token: Token) {
        match self.members[session].session.request_data(token) {
            Some(&LedgerEntry::Wait(ask)) => {
                let Some(asker) = self.waiter(ask) else { return };
                let released = self.ledger.release(now, asker, ask);
                released.expect("an asker can always release its open ask");
            }
            Some(&LedgerEntry::Task(task)) => self.ledger.detach_task(now, task),
            None => {}
        }
    }

    /// Gives a released ask its edge again, unless the ask has ended.
    pub(super) fn block(&mut self, submission: Submission<'_>, ask: Token) -> Response {
        let actor = self.actor(submission)?;
        if let Some(wait) = self.wait_of(submission.session, ask) {
            let admitted = self.ledger.block(submission.now, actor, wait);
            admitted.map_err(|refusal| self.refusal_error(refusal))?;
        }
        Ok(Answer::Done)
    }

    /// Declares a wait for the end of any of these asks, unless one has ended already.
    pub(super) fn block_any(&mut self, submission: Submission<'_>, asks: &[Token]) -> Response {
        let mut waits = Vec::with_capacity(asks.len());
        for &ask in asks {
            match self.wait_of(submission.session, ask) {
                Some(wait) => waits.push(wait),
                None => return Ok(Answer::Done),
            }
        }

        let actor = self.actor(submission)?;
        let admitted = self.ledger.block_any(submission.now, actor, &waits, submission.tag());
        let wait = admitted.map_err(|refusal| self.refusal_error(refusal))?;

        self.open_request(submission, wait);
        Ok(Answer::DeclaredAny(self.peers_awaited_by(wait)))
    }

    /// The sessions that a newly admitted wait for any waits for, each once.
    fn peers_awaited_by(&self, wait: WaitId) -> Vec<Peer> {
        let wait = self.ledger.any_wait(wait).expect("the ledger has just admitted the wait");
        wait.to().iter().map(|&session| self.peer(session)).collect()
    }

    /// Claims a slot. The claim queues for `timeout` or, with `None`, not at all.
    pub(super) fn acquire(
        &mut self,
        submission: Submission<'_>,
        pool: &Pool,
        timeout: Option<Duration>,
    ) -> Poll<Response> {
        let now = submission.now;
        let actor = self.actor(submission)?;
        let admitted = match timeout {
            Some(timeout) => self.ledger.acquire(now, actor, pool, timeout, submission.tag()),
            None => self.ledger.try_acquire(now, actor, pool, submission.tag()),
        };
        let claim = admitted.map_err(|refusal| self.refusal_error(refusal))?;

        self.open_request(submission, claim);
        let is_held = self.ledger.claim(claim).is_some_and(|claim| claim.is_held());
        if is_held { Poll::Ready(Ok(Answer::Granted)) } else { Poll::Pending }
    }

    /// The fast path of [`acquire`](Self::acquire): takes a slot if one is free, and returns whether
    /// it has. It leaves every error for `acquire` to report.
    pub(super) fn try_take_free_slot(&mut self, submission: Submission<'_>, pool: &Pool) -> bool {
        let Ok(actor) = self.actor(submission) else { return false };
        let session = &mut self.members[submission.session].session;
        if session.is_closed() {
            return false;
        }

        match self.ledger.try_acquire(submission.now, actor, pool, submission.tag()) {
            Ok(claim) => {
                session.open(submission.token, LedgerEntry::Wait(claim), None);
                true
            }
            Err(_) => false,
        }
    }
}
