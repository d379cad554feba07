//! Infers a session's waits from how a Python or TypeScript program nests its work.
//!
//! Such a program declares nothing. Each request only tells its [`Context`]: the blocks that it is made
//! in, which `contextvars` or `AsyncLocalStorage` keeps. Each wait then gets a task of its own, so that
//! concurrent work takes turns at a lock. This module decides who waits for that task.
//!
//! 1. A slot's holder waits for what begins in the slot's block while the slot is held. So the new task
//!    is a task of the innermost holder, or else of the session.
//! 2. The session waits for all of it, unless it can answer meanwhile. Then the outermost of those tasks
//!    is detached from the session. The holders go on waiting, so a deadlock over a slot is still refused.
//! 3. Nobody outside a background block waits for what begins in it.
//!
//! A wait that is not real could get a harmless ask refused, while a wait that is missed only lets a
//! deadlock last until its timeout. So a session counts as able to answer if a [`Receiver`] *may* go on
//! during the wait.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::mem;

/// A number that the program has chosen for a request, a block or a thread. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Id(pub u64);

/// A part of a program that encloses other work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(rename_all = "snake_case"))]
pub enum Block {
    /// The body of the session that the request with this id has opened.
    Session(Id),
    /// Work that may run beside other work of its session.
    Task(Id),
    /// Work that nothing around it waits for.
    Background(Id),
}

/// Where in a program a request is made.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize))]
pub struct Context {
    /// The outermost comes first.
    pub blocks: Vec<Block>,
    /// The thread of control, such as an asyncio task, if the language tells. It does one thing at a time.
    pub thread: Option<Id>,
}

impl Context {
    /// The sessions whose bodies the request is in, from the innermost outwards.
    pub fn sessions(&self) -> impl Iterator<Item = Id> {
        self.blocks.iter().rev().filter_map(|block| match block {
            Block::Session(id) => Some(*id),
            _ => None,
        })
    }

    /// The blocks that wait for the request, from the innermost outwards. A background block is the last.
    fn waiting_blocks(&self) -> impl Iterator<Item = Block> {
        let background =
            self.blocks.iter().rposition(|block| matches!(block, Block::Background(_)));
        self.blocks[background.unwrap_or(0)..].iter().rev().copied()
    }

    /// Whether a background block lies between the body of `session` and the request.
    pub fn is_background_of(&self, session: Id) -> bool {
        for block in self.waiting_blocks() {
            match block {
                Block::Session(id) if id == session => return false,
                Block::Background(_) => return true,
                _ => {}
            }
        }
        false
    }

    fn has_the_thread_of(&self, other: &Self) -> bool {
        self.thread.is_some() && self.thread == other.thread
    }

    fn is_inside(&self, outer: &Self) -> bool {
        outer.blocks.last().is_none_or(|block| self.blocks.contains(block))
    }
}

/// How sure it is that the code which begins a wait stands still for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// The program has asked to wait: for a reply, a slot or another session.
    Explicit,
    /// It has only started a child session or a tool, and may go on beside it.
    Inferred,
}

/// A sign that a session will get to its messages.
#[derive(Clone, Debug)]
pub enum Receiver {
    /// It is waiting for a message right now.
    Waiting,
    /// It is in a loop over its messages, which began here.
    Loop(Context),
}

impl Receiver {
    /// Whether it may receive a message while a wait that begins in `context` lasts.
    fn may_go_on_during(&self, kind: WaitKind, context: &Context) -> bool {
        let Self::Loop(own) = self else { return true };
        if context.has_the_thread_of(own) {
            return false;
        }
        kind == WaitKind::Inferred || !context.is_inside(own)
    }
}

/// What one session is doing. `T` is the caller's handle on a task.
#[derive(Debug)]
pub struct Nesting<T> {
    /// The id in this session's [`Block::Session`].
    session: Id,
    /// The tasks that hold a slot, by the block that they took it in. The latest grant is the last.
    holders: BTreeMap<Block, Vec<(Id, T)>>,
    /// The tasks of the open waits that block the session.
    blocking: BTreeMap<Id, T>,
    receivers: BTreeMap<Id, Receiver>,
    /// Where each ask was received that has yet to be answered. That may be in a loop which we cannot see.
    asks_in_hand: BTreeMap<Id, Context>,
}

impl<T> Nesting<T> {
    pub fn new(session: Id) -> Self {
        Self {
            session,
            holders: BTreeMap::new(),
            blocking: BTreeMap::new(),
            receivers: BTreeMap::new(),
            asks_in_hand: BTreeMap::new(),
        }
    }

    /// The innermost holder that waits for what begins in `context`.
    pub fn holder(&self, context: &Context) -> Option<&T> {
        let holders = context.waiting_blocks().find_map(|block| self.holders.get(&block))?;
        holders.last().map(|(_, task)| task)
    }

    /// Notes that `task` has got the slot that it claimed in `context`. Outside any block, nothing
    /// tells what the holder does from what other code does, and so it waits for nothing.
    pub fn begin_holding(&mut self, id: Id, context: &Context, task: T) {
        if let Some(&block) = context.blocks.last() {
            self.holders.entry(block).or_default().push((id, task));
        }
    }

    pub fn end_holding(&mut self, id: Id, context: &Context) {
        let Some(block) = context.blocks.last() else { return };
        let Some(holders) = self.holders.get_mut(block) else { return };
        holders.retain(|&(holder, _)| holder != id);
        if holders.is_empty() {
            self.holders.remove(block);
        }
    }

    /// Notes that `task` is about to wait. If the session can answer meanwhile, this returns the task,
    /// which the caller must detach from the session.
    #[must_use]
    pub fn begin_wait(&mut self, id: Id, kind: WaitKind, context: &Context, task: T) -> Option<T> {
        let is_beside = |handler: &Context| !context.has_the_thread_of(handler);
        let can_answer = context.is_background_of(self.session)
            || self.receivers.values().any(|receiver| receiver.may_go_on_during(kind, context))
            || (kind == WaitKind::Inferred && self.asks_in_hand.values().any(is_beside));
        if can_answer {
            return Some(task);
        }
        self.blocking.insert(id, task);
        None
    }

    pub fn end_wait(&mut self, id: Id) {
        self.blocking.remove(&id);
    }

    /// Notes a receiver, and returns the tasks that the caller must detach from the session.
    ///
    /// A session that turns to its messages has shown that none of its open waits holds it up. So those
    /// never block it again, not even in the moments between two messages.
    #[must_use]
    pub fn begin_receiving(&mut self, id: Id, receiver: Receiver) -> Vec<T> {
        self.receivers.insert(id, receiver);
        mem::take(&mut self.blocking).into_values().collect()
    }

    pub fn end_receiving(&mut self, id: Id) {
        self.receivers.remove(&id);
    }

    /// Notes that an ask has been received in `context`.
    pub fn begin_handling(&mut self, id: Id, context: Context) {
        self.asks_in_hand.insert(id, context);
    }

    pub fn end_handling(&mut self, id: Id) {
        self.asks_in_hand.remove(&id);
    }
}

#[cfg(test)]
mod tests {
    use super::WaitKind::{Explicit, Inferred};
    use super::*;

    const ME: Block = Block::Session(Id(1));
    const OUTER: Block = Block::Task(Id(2));
    const INNER: Block = Block::Task(Id(3));
    const BACKGROUND: Block = Block::Background(Id(4));

    fn at(blocks: &[Block]) -> Context {
        Context { blocks: blocks.into(), thread: None }
    }

    fn on(thread: u64, blocks: &[Block]) -> Context {
        Context { thread: Some(Id(thread)), ..at(blocks) }
    }

    fn blocks_the_session(receiver: Option<Receiver>, kind: WaitKind, context: &Context) -> bool {
        let mut nesting = Nesting::new(Id(1));
        if let Some(receiver) = receiver {
            assert_eq!(nesting.begin_receiving(Id(10), receiver), []);
        }
        nesting.begin_wait(Id(11), kind, context, ()).is_none()
    }

    #[test]
    fn the_innermost_holder_waits_up_to_a_background_block() {
        let mut nesting = Nesting::new(Id(1));
        nesting.begin_holding(Id(10), &at(&[]), "outside any block");
        nesting.begin_holding(Id(11), &at(&[ME, OUTER]), "outer");
        nesting.begin_holding(Id(12), &at(&[ME, OUTER]), "later");
        assert_eq!(nesting.holder(&at(&[ME, OUTER, INNER])), Some(&"later"));
        assert_eq!(nesting.holder(&at(&[ME, INNER])), None);
        assert_eq!(nesting.holder(&at(&[ME, OUTER, BACKGROUND])), None);

        nesting.end_holding(Id(12), &at(&[ME, OUTER]));
        assert_eq!(nesting.holder(&at(&[ME, OUTER, INNER])), Some(&"outer"));
        nesting.begin_holding(Id(13), &at(&[ME, OUTER, BACKGROUND]), "background");
        assert_eq!(nesting.holder(&at(&[ME, OUTER, BACKGROUND, INNER])), Some(&"background"));
        nesting.end_holding(Id(11), &at(&[ME, OUTER]));
        assert_eq!(nesting.holder(&at(&[ME, OUTER])), None);
    }

    #[test]
    fn only_a_background_block_inside_the_session_frees_it() {
        assert!(blocks_the_session(None, Inferred, &at(&[BACKGROUND, ME, OUTER])));
        assert!(blocks_the_session(None, Explicit, &at(&[])));
        assert!(!blocks_the_session(None, Explicit, &at(&[ME, BACKGROUND, OUTER])));
        assert!(!blocks_the_session(None, Explicit, &at(&[BACKGROUND])));
    }

    #[test]
    fn a_receiver_frees_the_session_unless_the_wait_is_its_own() {
        let in_loop = || Some(Receiver::Loop(on(7, &[ME, OUTER])));
        for kind in [Explicit, Inferred] {
            assert!(!blocks_the_session(Some(Receiver::Waiting), kind, &on(7, &[ME])));
            assert!(blocks_the_session(in_loop(), kind, &on(7, &[ME, OUTER])));
            assert!(!blocks_the_session(in_loop(), kind, &on(8, &[ME])));
        }
        assert!(blocks_the_session(in_loop(), Explicit, &on(8, &[ME, OUTER, INNER])));
        assert!(!blocks_the_session(in_loop(), Inferred, &on(8, &[ME, OUTER])));
        // Two unknown threads are not one.
        assert!(!blocks_the_session(Some(Receiver::Loop(at(&[ME]))), Inferred, &at(&[ME])));
    }

    #[test]
    fn an_ask_in_hand_frees_the_session_only_from_the_children_of_other_threads() {
        let mut nesting = Nesting::new(Id(1));
        nesting.begin_handling(Id(10), on(7, &[ME]));
        assert_eq!(nesting.begin_wait(Id(11), Inferred, &on(8, &[ME]), ()), Some(()));
        assert_eq!(nesting.begin_wait(Id(12), Inferred, &on(7, &[ME]), ()), None);
        assert_eq!(nesting.begin_wait(Id(13), Explicit, &on(8, &[ME]), ()), None);
        nesting.end_handling(Id(10));
        assert_eq!(nesting.begin_wait(Id(14), Inferred, &on(8, &[ME]), ()), None);
    }

    #[test]
    fn waiting_for_a_message_frees_the_open_waits_and_no_later_one() {
        let mut nesting = Nesting::new(Id(1));
        assert_eq!(nesting.begin_wait(Id(10), Inferred, &at(&[ME]), "ended"), None);
        assert_eq!(nesting.begin_wait(Id(11), Explicit, &at(&[ME]), "open"), None);
        nesting.end_wait(Id(10));
        assert_eq!(nesting.begin_receiving(Id(12), Receiver::Waiting), ["open"]);
        nesting.end_receiving(Id(12));
        assert_eq!(nesting.begin_wait(Id(13), Inferred, &at(&[ME]), "later"), None);
        assert_eq!(nesting.begin_receiving(Id(14), Receiver::Loop(at(&[ME]))), ["later"]);
    }
}
