//! [`Member`]: a host's session. It gives each wait a task, as the session's [`Nesting`] decides.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;
use unwedge_adapter::internal::nesting::{Block, Context, Id, Nesting, Receiver, WaitKind};
use unwedge_tokio::{Message, Session, Taken, Undelivered};

use crate::answer;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::receipt::{Receipt, Settlement};

pub struct Member {
    /// The id of the request that has opened it.
    pub id: Id,
    pub session: Session,
    nesting: RefCell<Nesting<Task>>,
    /// Cancelled once the host has ended the session, which may leave later.
    ended: CancellationToken,
    /// How many slots its tasks have. It does not leave before they are closed, since that would pass them on while
    /// they are in use.
    slots_of_tasks: Cell<usize>,
    /// The replies that had come when their asks were cancelled. They are received before the inbox.
    late_replies: RefCell<VecDeque<Message>>,
    has_late_reply: Notify,
    /// A bounce that has been taken from the session, and that the host has yet to acknowledge.
    unread_bounce: Arc<Mutex<Option<Undelivered>>>,
}

#[derive(Clone)]
pub struct Task {
    pub handle: Session,
    /// The task of the session itself that this one is inside, or else this one.
    outermost: Session,
}

impl Member {
    pub fn new(id: Id, session: Session) -> Self {
        Self {
            id,
            session,
            nesting: RefCell::new(Nesting::new(id)),
            ended: CancellationToken::new(),
            slots_of_tasks: Cell::new(0),
            late_replies: RefCell::default(),
            has_late_reply: Notify::new(),
            unread_bounce: Arc::default(),
        }
    }

    /// Fails its open requests, and has it leave unless a task has a slot.
    pub async fn end(&self) {
        self.ended.cancel();
        if self.slots_of_tasks.get() == 0 {
            self.session.close().await;
        }
    }

    /// Counts a slot that was granted in `context`, unless it is for the session's own body, and so ends with that.
    pub fn count_slot(self: &Rc<Self>, context: &Context) -> Option<TaskSlot> {
        if let None | Some(Block::Session(_)) = context.blocks.last() {
            return None;
        }
        self.slots_of_tasks.set(self.slots_of_tasks.get() + 1);
        Some(TaskSlot(Rc::clone(self)))
    }

    /// Gives up `request` if the host ends the session first.
    pub async fn unless_ended<T, E>(
        &self,
        request: impl Future<Output = std::result::Result<T, E>>,
    ) -> Result<T>
    where
        Error: From<E>,
    {
        match self.ended.run_until_cancelled(request).await {
            Some(result) => Ok(result?),
            None => Err(Error::Closed("session")),
        }
    }

    pub fn has_holder(&self, context: &Context) -> bool {
        self.nesting.borrow().holder(context).is_some()
    }

    pub fn begin_task(&self, context: &Context) -> Task {
        match self.nesting.borrow().holder(context) {
            Some(holder) => {
                Task { handle: holder.handle.task(), outermost: holder.outermost.clone() }
            }
            None => {
                let handle = self.session.task();
                Task { outermost: handle.clone(), handle }
            }
        }
    }

    /// Begins a task for one wait, which the caller then makes through it.
    pub fn begin_wait(self: &Rc<Self>, id: Id, kind: WaitKind, context: &Context) -> Wait {
        self.begin_wait_in(self.begin_task(context), id, kind, context)
    }

    pub fn begin_wait_in(
        self: &Rc<Self>,
        task: Task,
        id: Id,
        kind: WaitKind,
        context: &Context,
    ) -> Wait {
        if let Some(freed) = self.nesting.borrow_mut().begin_wait(id, kind, context, task.clone()) {
            freed.outermost.detach();
        }
        Wait { member: Rc::clone(self), id, task }
    }

    pub fn begin_holding(self: &Rc<Self>, id: Id, context: &Context, task: &Task) -> Holding {
        self.nesting.borrow_mut().begin_holding(id, context, task.clone());
        Holding { member: Rc::clone(self), id, context: context.clone() }
    }

    pub fn begin_receiving(self: &Rc<Self>, id: Id, receiver: Receiver) -> Receiving {
        for freed in self.nesting.borrow_mut().begin_receiving(id, receiver) {
            freed.outermost.detach();
        }
        Receiving { member: Rc::clone(self), id }
    }

    /// The next message.
    pub async fn receive(self: &Rc<Self>, id: Id) -> Result<Received> {
        let waiting = self.begin_receiving(id, Receiver::Waiting);
        let mut received = tokio::select! {
            biased;
            reply = self.next_late_reply() => Received { is_late: true, ..self.receive_reply(reply) },
            taken = self.session.take() => Received::of(taken.ok_or(Error::Closed("session"))?),
        };
        // Until the host has the message, it is still waiting for it. Without that, a loop that only hands each
        // message on would seem to be busy for as long as messages are on their way to it.
        let receipt = received.receipt;
        received.receipt = Receipt::new(move |settlement| {
            drop(waiting);
            receipt.settle(settlement);
        });
        Ok(received)
    }

    /// If the ask is cancelled before the host has its reply, that becomes a late one.
    pub fn receive_reply(self: &Rc<Self>, reply: Message) -> Received {
        let member = Rc::clone(self);
        let message = reply.clone();
        let receipt = Receipt::new(move |settlement| {
            if settlement == Settlement::PutBack {
                member.late_replies.borrow_mut().push_back(reply);
                member.has_late_reply.notify_waiters();
            }
        });
        Received { message, is_late: false, receipt }
    }

    async fn next_late_reply(&self) -> Message {
        loop {
            if let Some(reply) = self.late_replies.borrow_mut().pop_front() {
                return reply;
            }
            self.has_late_reply.notified().await;
        }
    }

    /// Keeps an ask that the host has received in `context`, so that it can be answered.
    pub fn keep_ask(self: &Rc<Self>, id: Id, message: Message, context: Context) -> ReceivedAsk {
        self.nesting.borrow_mut().begin_handling(id, context);
        let handling = Handling { member: Rc::clone(self), id };
        let session = self.session.clone();
        let ask = message.clone();
        let watcher = Job::start(async move {
            session.unwanted(&ask).await;
            drop(handling);
        });
        ReceivedAsk { session: self.session.clone(), message, _watcher: watcher }
    }

    pub async fn read_bounce(&self) -> Result<(Value, Receipt)> {
        let mut unread = Arc::clone(&self.unread_bounce).lock_owned().await;
        if unread.is_none() {
            *unread = self.session.undelivered().await;
        }
        let bounce = answer::undelivered(unread.as_ref().ok_or(Error::Closed("session"))?);
        Ok((bounce, Receipt::on_ack(move || *unread = None)))
    }
}

/// A message on its way to the host.
pub struct Received {
    pub message: Message,
    pub is_late: bool,
    pub receipt: Receipt,
}

impl Received {
    fn of(taken: Taken) -> Self {
        let message = Message::clone(&taken);
        let receipt = Receipt::new(move |settlement| match settlement {
            Settlement::Read => taken.ack(),
            Settlement::PutBack => taken.put_back(),
        });
        Self { is_late: message.is_late(), message, receipt }
    }
}

/// Dropping it fails the ask, unless that has been answered.
pub struct ReceivedAsk {
    pub session: Session,
    pub message: Message,
    _watcher: Option<Job>,
}

/// Counts as an open wait until it is dropped.
pub struct Wait {
    member: Rc<Member>,
    id: Id,
    task: Task,
}

impl Wait {
    pub fn task(&self) -> &Session {
        &self.task.handle
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.member.nesting.borrow_mut().end_wait(self.id);
    }
}

/// Counts as a slot's holder until it is dropped.
pub struct Holding {
    member: Rc<Member>,
    id: Id,
    context: Context,
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.member.nesting.borrow_mut().end_holding(self.id, &self.context);
    }
}

/// Keeps a session from leaving until it is dropped.
pub struct TaskSlot(Rc<Member>);

impl Drop for TaskSlot {
    fn drop(&mut self) {
        let member = Rc::clone(&self.0);
        member.slots_of_tasks.set(member.slots_of_tasks.get() - 1);
        if member.ended.is_cancelled() {
            // Its first step leaves, and the rest only waits for the broker to have seen that.
            drop(Job::start(async move { member.end().await }));
        }
    }
}

/// Counts as a [`Receiver`] until it is dropped.
pub struct Receiving {
    member: Rc<Member>,
    id: Id,
}

impl Drop for Receiving {
    fn drop(&mut self) {
        self.member.nesting.borrow_mut().end_receiving(self.id);
    }
}

/// Counts as an ask in hand until it is dropped.
struct Handling {
    member: Rc<Member>,
    id: Id,
}

impl Drop for Handling {
    fn drop(&mut self) {
        self.member.nesting.borrow_mut().end_handling(self.id);
    }
}
