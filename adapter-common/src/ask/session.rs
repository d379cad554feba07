//! `Session`, the API for asking and answering, over a hub or a broker.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::or;
use unwedge_core::session::{
    AckMode, ActivityReport, Answer, AskError, Closing, Delivery, Direction, IntoAddress, Listener,
    Recipient, ReplyKind, Request, Response, Token, Undelivered, Unread, into_error,
};
use unwedge_core::{BrokerStatus, Graph, Peer, Pool, SessionInfo, TaskKind};
use uuid::Uuid;

use super::actor::Actor;
use super::link::Link;
use super::permit::ClaimOptions;
use super::request::PendingRequest;
use super::token::unordered_token;
use super::{Acquire, Ask, AskAny, Call, Message, Messages, Permit, Sending, Taken, WaitGuard};
use crate::clock::{self, Alarm};
use crate::runtime::Runtime;

/// An agent's handle for asking and answering, from [`Hub::join`](crate::Hub::join) or
/// [`Session::connect`].
///
/// Another session is [named](IntoAddress) by its name, by its id or by a [`Peer`]. Clones are the
/// same session, which leaves when the last clone, and its last claim on a slot, is dropped.
///
/// A session counts as doing one thing at a time. For more, give each thing a [task](Self::task).
#[doc = example!(start)]
/// let hub = Hub::new();
/// let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
/// let work = async {
///     let question = worker.recv().await.unwrap();
///     let refused = worker.ask("planner", "why?").await; // The planner is waiting for us.
///     let Err(AskError::Deadlock { cycle, .. }) = refused else { unreachable!() };
///     worker.reply(&question, format!("I could not ask: {cycle}")).await
/// };
/// let (reply, _) = futures_lite::future::zip(planner.ask("worker", "status?"), work).await;
/// assert_eq!(reply?.text(), "I could not ask: worker → planner → worker");
#[doc = example!(end)]
#[derive(Clone, Debug)]
pub struct Session<R: Runtime> {
    /// The actor for claims on slots. It keeps the session from leaving, which would free a slot
    /// while its permit is still in use.
    claimant: Arc<Actor<R>>,
    /// The same session or task, for all other requests. These end when the session leaves.
    actor: Arc<Actor<R>>,
    /// The timeout of asks and claims that set none.
    ask_timeout: Duration,
}

impl<R: Runtime> Session<R> {
    pub(crate) fn new(link: Arc<dyn Link>, ask_timeout: Duration) -> Self {
        Self::from_claimant(Actor::for_session(link), ask_timeout)
    }

    fn from_claimant(claimant: Arc<Actor<R>>, ask_timeout: Duration) -> Self {
        Self { actor: claimant.without_membership(), claimant, ask_timeout }
    }

    fn link(&self) -> &Arc<dyn Link> {
        self.actor.link()
    }

    /// This session as others see it.
    pub fn me(&self) -> &Peer {
        self.link().me()
    }

    /// Says what this session is doing, for [`SessionInfo::status`]. It lasts across reconnects.
    pub fn set_status(&self, status: impl AsRef<str>) {
        self.link().set_status(status.as_ref());
    }
}

/// Tasks and calls.
impl<R: Runtime> Session<R> {
    /// Begins a task that this session waits for, as for a tool call.
    ///
    /// The handle is the same session, but its asks, waits and slots are the task's own. So parallel
    /// tasks take turns at a lock, and a real deadlock through one is still refused. The task ends when
    /// its last handle, request and permit are dropped. A task can have tasks, and a session can have
    /// 4,096 in all. Past that, each request of a new task fails with [`AskError::Limit`].
    ///
    /// pi-intercom's broker knows no tasks, and takes their asks for the session's.
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// let (agent, git) = (hub.join("agent")?, Pool::lock("git"));
    /// let tool_call = async || {
    ///     let _permit = agent.task().acquire(&git).await?;
    ///     futures_lite::future::yield_now().await;
    ///     Ok::<_, AskError>(())
    /// };
    /// futures_lite::future::try_zip(tool_call(), tool_call()).await?;
    #[doc = example!(end)]
    #[must_use = "the task ends when this is dropped"]
    pub fn task(&self) -> Self {
        self.begin_task(TaskKind::Awaited)
    }

    /// As [`task`](Self::task), but this session does not wait for it, and so stays free to answer.
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// # let (planner, child) = (hub.join("planner")?, hub.join("child")?);
    /// let _waiting = planner.background_task().wait_for("child").await?;
    /// let answer = async { planner.reply(&planner.recv().await.unwrap(), "yes").await };
    /// let (reply, _) = futures_lite::future::try_zip(child.ask("planner", "may I?"), answer).await?;
    /// assert_eq!(reply.text(), "yes");
    #[doc = example!(end)]
    #[must_use = "the task ends when this is dropped"]
    pub fn background_task(&self) -> Self {
        self.begin_task(TaskKind::Background)
    }

    /// Makes this task a [background task](Self::background_task) from now on, for when its session
    /// has turned to something else. If this handle is the session itself, it does nothing.
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// # let (planner, child) = (hub.join("planner")?, hub.join("child")?);
    /// let task = planner.task();
    /// let _waiting = task.wait_for("child").await?;
    /// assert!(matches!(child.wait_for("planner").await, Err(AskError::Deadlock { .. })));
    /// task.detach();
    /// let _admitted = child.wait_for("planner").await?;
    #[doc = example!(end)]
    pub fn detach(&self) {
        if let Some(task) = self.actor.task_token() {
            self.link().release(clock::now::<R>(), task);
        }
    }

    fn begin_task(&self, kind: TaskKind) -> Self {
        let task = self.claimant.begin_task(&self.actor, kind);
        Self::from_claimant(task, self.ask_timeout)
    }

    /// Begins a [`Call`], in which the processes that this session starts can declare that it waits
    /// for them. A hub and pi-intercom's broker have none, and give [`AskError::Unsupported`].
    ///
    /// It does not wait for the broker, so that a frozen broker holds up no tool. A session that is
    /// connected already could therefore use the id before the broker knows it. Before you give the id
    /// to such a session, await a round trip to the broker, such as [`sessions`](Self::sessions).
    pub fn begin_call(&self) -> Result<Call<R>, AskError> {
        self.begin_call_as(format!("{}/{}", self.me().id(), Uuid::new_v4().simple()))
    }

    /// As [`begin_call`](Self::begin_call), with an id that those processes can work out themselves.
    /// While two calls have one id, nobody can declare a wait through either.
    #[doc(hidden)]
    pub fn begin_call_as(&self, id: impl Into<String>) -> Result<Call<R>, AskError> {
        Call::begin(&self.actor, id.into())
    }
}

/// Asking and sending.
impl<R: Runtime> Session<R> {
    /// Asks, and waits for the reply: 10 minutes at most, unless another timeout is set.
    ///
    /// Until then this session counts as blocked on `to`. If `to` is already waiting for it,
    /// directly or through others, the ask fails at once with [`AskError::Deadlock`].
    ///
    /// `to` is a name, an id or a [`Peer`]. If the broker is lost, the ask fails with
    /// [`AskError::BrokerLost`], and so do new ones until the session has reconnected.
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// # let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
    /// let ask = planner.ask("worker", "status?").timeout(Duration::from_millis(10));
    /// assert!(matches!(ask.await, Err(AskError::TimedOut { .. })));
    ///
    /// let question = worker.recv().await.unwrap();
    /// let _ask_back = worker.ask(question.from(), "still there?"); // To that very session.
    #[doc = example!(end)]
    pub fn ask(&self, to: impl IntoAddress, text: impl Into<String>) -> Ask<R> {
        let to = Recipient::Named(to.into_address());
        Ask::new(&self.actor, to, text.into(), self.ask_timeout, None)
    }

    /// Asks several sessions the same, and takes the first answer.
    ///
    /// All of them must be connected at first. It is refused for deadlock only if all would be stuck.
    /// If one fails or leaves, it waits on for the rest, which can be refused in turn. If all do, the
    /// error is the last one's.
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// # let (planner, fast, slow) = (hub.join("planner")?, hub.join("fast")?, hub.join("slow")?);
    /// let work = async {
    ///     let job = fast.recv().await.unwrap();
    ///     let _waiting = slow.wait_for("planner").await?; // No deadlock: `fast` will free it.
    ///     fast.reply(&job, "42").await
    /// };
    /// let first = planner.ask_any(["fast", "slow"], "the answer?");
    /// let (reply, worked) = futures_lite::future::zip(first, work).await;
    /// assert_eq!((reply?.text(), worked?), ("42", Delivery::Delivered));
    #[doc = example!(end)]
    pub fn ask_any(
        &self,
        to: impl IntoIterator<Item = impl IntoAddress>,
        text: impl Into<String>,
    ) -> AskAny<R> {
        let to = to.into_iter().map(IntoAddress::into_address).collect();
        AskAny::new(&self.actor, to, text.into(), self.ask_timeout)
    }

    /// Sends a message that needs no reply. It is never refused for deadlock.
    ///
    /// An unwedge broker saves the message on disk before this completes, and keeps it for up to 24
    /// hours until its receiver has handled it. See [`Sending`] for options and an example.
    pub fn send(&self, to: impl IntoAddress, text: impl Into<String>) -> Sending<R> {
        Sending::new(&self.actor, Recipient::Named(to.into_address()), text.into())
    }

    /// The next of this session's messages that was accepted and will not be handled; `None` once
    /// the session has closed and none is left. Cancel-safe.
    pub async fn undelivered(&self) -> Option<Undelivered> {
        self.listen(|listener| self.link().poll_undelivered(listener)).await
    }
}

/// Receiving and answering.
impl<R: Runtime> Session<R> {
    /// The next message, ask or late reply; `None` once the session has closed and none is left.
    ///
    /// Cancel-safe. A message counts as handled once it has been returned from here. To decide that
    /// yourself, use [`take`](Self::take). If a message is returned after the session has closed, a
    /// broker cannot be told, and keeps it as mail.
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// # let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
    /// # planner.send("worker", "build it").await?;
    /// # worker.close().await;
    /// while let Some(message) = worker.recv().await {
    ///     if message.expects_reply() {
    ///         worker.reply(&message, "on it").await?;
    ///     }
    /// }
    #[doc = example!(end)]
    pub async fn recv(&self) -> Option<Message> {
        let next = self.listen(|listener| self.link().poll_recv(AckMode::Auto, Some(listener)));
        let unread = next.await?;
        Some(Message::new(unread.message, self.link()))
    }

    /// The messages as a `futures` stream.
    #[doc = example!(start)]
    /// use futures_lite::StreamExt;
    ///
    /// # let hub = Hub::new();
    /// # let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
    /// let mut texts = worker.messages().map(Message::into_text);
    /// planner.send("worker", "build it").await?;
    /// assert_eq!(texts.next().await.unwrap(), "build it");
    /// drop(worker);
    /// assert_eq!(texts.next().await, None);
    #[doc = example!(end)]
    pub fn messages(&self) -> Messages {
        Messages::new(self.link().clone())
    }

    /// The next message, if one is there already.
    pub fn try_recv(&self) -> Option<Message> {
        let unread = self.try_read(AckMode::Auto)?;
        Some(Message::new(unread.message, self.link()))
    }

    /// As [`recv`](Self::recv), but the message comes again unless it is acknowledged. Cancel-safe.
    ///
    /// Once the session has closed, this skips the messages that a broker keeps as mail, since they
    /// could not be acknowledged.
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// # let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
    /// planner.send("worker", "build it").await?;
    /// drop(worker.take().await); // The work has failed.
    /// let job = worker.take().await.unwrap();
    /// assert_eq!((job.text(), job.attempt()), ("build it", 2));
    /// job.ack();
    #[doc = example!(end)]
    pub async fn take(&self) -> Option<Taken> {
        let next = self.listen(|listener| self.link().poll_recv(AckMode::Manual, Some(listener)));
        let unread = next.await?;
        Some(Taken::new(self.link(), unread))
    }

    /// As [`take`](Self::take), if a message is there already.
    pub fn try_take(&self) -> Option<Taken> {
        let unread = self.try_read(AckMode::Manual)?;
        Some(Taken::new(self.link(), unread))
    }

    fn try_read(&self, mode: AckMode) -> Option<Unread> {
        match self.link().poll_recv(mode, None) {
            Poll::Ready(next) => next,
            Poll::Pending => None,
        }
    }

    /// Waits for an unread message that [should wake](Message::should_wake) an idle agent, and gives
    /// the oldest, which stays unread. `None` once the session has closed. Cancel-safe.
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// # let (planner, worker) = (hub.join("planner")?, hub.join("worker")?);
    /// planner.send("worker", "for the record").no_wake().await?;
    /// planner.send("worker", "build it").await?;
    /// assert_eq!(worker.peek_waking().await.unwrap().text(), "build it");
    /// assert_eq!(worker.unread(), 2);
    #[doc = example!(end)]
    pub async fn peek_waking(&self) -> Option<Message> {
        let body = self.listen(|listener| self.link().poll_peek(listener)).await?;
        Some(Message::new(body, self.link()))
    }

    /// How many messages are there already.
    pub fn unread(&self) -> usize {
        self.link().unread()
    }

    /// Answers an ask. A reply is never refused for deadlock.
    ///
    /// If the ask has ended, the answer still arrives, marked late. If the asker has left, a broker
    /// keeps the answer as mail, unless the asker was a one-shot client.
    pub async fn reply(
        &self,
        ask: &Message,
        text: impl Into<String>,
    ) -> Result<Delivery, AskError> {
        self.send_reply(ask, ReplyKind::Answer, text.into()).await
    }

    /// Answers an ask with a failure, which the asker gets as [`AskError::Failed`].
    pub async fn fail(
        &self,
        ask: &Message,
        reason: impl Into<String>,
    ) -> Result<Delivery, AskError> {
        self.send_reply(ask, ReplyKind::Failure, reason.into()).await
    }

    async fn send_reply(
        &self,
        ask: &Message,
        kind: ReplyKind,
        text: String,
    ) -> Result<Delivery, AskError> {
        if let Some(hub) = self.link().as_hub() {
            hub.reply(ask.body(), kind, text)?;
            return Ok(Delivery::Delivered);
        }
        let to = Recipient::Asker { ask: ask.body().clone(), kind };
        Sending::new(&self.actor, to, text).await
    }

    /// Answers an ask with a question, in one step: if the question is refused, nothing is sent.
    pub fn reply_and_ask(&self, ask: &Message, text: impl Into<String>) -> Ask<R> {
        let to = Recipient::Asker { ask: ask.body().clone(), kind: ReplyKind::Answer };
        Ask::new(&self.actor, to, text.into(), self.ask_timeout, Some(Box::new(ask.clone())))
    }

    /// Completes once nobody waits for the answer to `ask`: it was cancelled, has expired or is
    /// answered, or the broker was lost. Race it against the work, to stop early. Cancel-safe.
    ///
    /// For a message that is not an ask, it completes at once.
    pub async fn unwanted(&self, ask: &Message) {
        let Some(deadline) = ask.body().deadline else { return };

        // A hub has no timer of its own, and pi-intercom's broker never tells that an ask has expired.
        let mut alarm = Alarm::<R>::new();
        let expired = poll_fn(|cx| alarm.poll_until(cx, deadline));
        let ended = self.listen(|listener| self.link().poll_unwanted(ask.body(), Some(listener)));
        or(ended, expired).await;
    }
}

/// Declared waits, and slots. With pi-intercom's broker, these fail with [`AskError::Unsupported`].
impl<R: Runtime> Session<R> {
    /// Declares that this session is blocked on `other`, as a parent is on its child, so that an
    /// ask from `other` is refused at once instead of hanging.
    ///
    /// It fails with [`AskError::Deadlock`] if `other` is already waiting for this session. See
    /// [`WaitGuard`] for an example.
    pub async fn wait_for(&self, other: impl IntoAddress) -> Result<WaitGuard<R>, AskError> {
        let wait = Request::Declare(Direction::WaitsFor, other.into_address());
        WaitGuard::declare(&self.actor, wait).await
    }

    /// Declares that `parent` is blocked on this session: `wait_for` from the child's side. Even if
    /// this handle is a task, it is the whole session that is waited for.
    pub async fn awaited_by(&self, parent: impl IntoAddress) -> Result<WaitGuard<R>, AskError> {
        let wait = Request::Declare(Direction::AwaitedBy, parent.into_address());
        WaitGuard::declare(&self.actor, wait).await
    }

    /// Declares that the session which has this [`Call`] open is blocked on this session, until the
    /// call ends. If the call has ended, or the broker has yet to hear of it, the error is
    /// [`AskError::NotFound`].
    pub async fn awaited_by_call(&self, id: impl Into<String>) -> Result<WaitGuard<R>, AskError> {
        let wait = Request::Declare(Direction::AwaitedByCall, id.into());
        WaitGuard::declare(&self.actor, wait).await
    }

    /// Declares that this session is blocked until any of `others`, up to 1,024, is done. It is
    /// refused for deadlock only if all of them would be stuck.
    ///
    /// The wait ends as soon as one of them leaves, because the rest could be stuck. To wait on for
    /// the rest, declare it again.
    pub async fn wait_for_any(
        &self,
        others: impl IntoIterator<Item = impl IntoAddress>,
    ) -> Result<WaitGuard<R>, AskError> {
        let others = others.into_iter().map(IntoAddress::into_address).collect();
        WaitGuard::declare(&self.actor, Request::DeclareAny(others)).await
    }

    /// Waits for a slot of `pool`, first come, first served, and for as long as an ask would.
    ///
    /// Meanwhile this session counts as blocked. If the slot could never come, because its holders
    /// wait for this session, it fails at once with [`AskError::Deadlock`]. A session may hold
    /// several slots, but a lock is not reentrant: parallel work takes turns through
    /// [tasks](Self::task).
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// # let (parent, child) = (hub.join("parent")?, hub.join("child")?);
    /// let workers = Pool::new("workers", 1);
    /// let permit = parent.acquire(&workers).await?;
    /// let _waiting = parent.wait_for("child").await?;
    /// assert!(matches!(child.acquire(&workers).await, Err(AskError::Deadlock { .. })));
    /// drop(permit);
    /// let _permit = child.acquire(&workers).timeout(Duration::from_secs(1)).await?;
    #[doc = example!(end)]
    pub fn acquire(&self, pool: &Pool) -> Acquire<R> {
        Acquire::new(&self.claimant, self.claim_options(pool))
    }

    /// Takes a slot of `pool` if one is free, and does not wait for one.
    ///
    /// It fails with [`AskError::BrokerLost`] if the connection breaks meanwhile. It finds no slot in
    /// the first 3 s of a broker that lets the holders of an earlier broker reclaim theirs.
    pub async fn try_acquire(&self, pool: &Pool) -> Result<Option<Permit<R>>, AskError> {
        Permit::try_acquire(&self.claimant, self.claim_options(pool)).await
    }

    fn claim_options(&self, pool: &Pool) -> ClaimOptions {
        ClaimOptions { pool: pool.clone(), timeout: self.ask_timeout }
    }
}

/// Queries. Each of these fails with [`AskError::BrokerLost`] if a broker takes more than 30 s.
impl<R: Runtime> Session<R> {
    /// The sessions that can be reached, oldest first. One-shot clients are not among them.
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>, AskError> {
        match self.query(Request::Sessions).await {
            Ok(Answer::Sessions(sessions)) => Ok(sessions),
            other => Err(into_error(other)),
        }
    }

    /// Who waits for whom, now.
    pub async fn graph(&self) -> Result<Graph, AskError> {
        match self.query(Request::Graph).await {
            Ok(Answer::Graph(graph)) => Ok(*graph),
            other => Err(into_error(other)),
        }
    }

    /// The broker's version, limits and counters.
    pub async fn broker_status(&self) -> Result<BrokerStatus, AskError> {
        match self.query(Request::Status).await {
            Ok(Answer::Status(status)) => Ok(*status),
            other => Err(into_error(other)),
        }
    }

    /// Internal: for `unwedge shell`, `lock` and the hooks. Tells the broker what a session is doing.
    #[doc(hidden)]
    pub async fn report_activity(&self, report: ActivityReport) -> Result<(), AskError> {
        self.query(Request::Report(Box::new(report))).await?;
        Ok(())
    }

    /// Internal: for `unwedge cancel`. Fails the asks and the waits for slots of the session with this id.
    #[doc(hidden)]
    pub async fn cancel_waits_of(&self, id: &str) -> Result<(), AskError> {
        self.query(Request::CancelWaitsOf(id.into())).await?;
        Ok(())
    }

    async fn query(&self, request: Request) -> Response {
        PendingRequest::new(&self.actor, request).quick_response().await
    }
}

/// Closing.
impl<R: Runtime> Session<R> {
    /// Leaves, for every clone and task, and frees the session's slots. It waits up to 2 s for the
    /// broker to have seen that.
    pub async fn close(&self) {
        self.link().close(clock::now::<R>());
        self.listen(|listener| self.link().poll_closed(Closing::Done, Some(listener))).await;
    }

    /// Whether the session has been closed: by `close`, with its hub, or by another
    /// connection that took its id. A session that is only reconnecting is not closed.
    pub fn is_closed(&self) -> bool {
        self.link().poll_closed(Closing::Begun, None).is_ready()
    }

    /// Completes once `is_closed` holds. Cancel-safe.
    pub async fn closed(&self) {
        self.listen(|listener| self.link().poll_closed(Closing::Begun, Some(listener))).await;
    }
}

impl<R: Runtime> Session<R> {
    /// Turns one of the link's `poll_*` methods into a future.
    async fn listen<T>(&self, mut poll: impl FnMut(Listener<'_>) -> Poll<T>) -> T {
        let token = unordered_token();
        let guard = ListenerGuard { link: self.link().as_ref(), token };
        let output = poll_fn(|cx| poll((token, cx.waker()))).await;

        // Either the listener was never registered, or the event that woke the future has removed it.
        // Skipping the guard's `drop` saves taking the link's lock again, and leaks nothing, as the
        // guard only borrows.
        mem::forget(guard);
        output
    }
}

/// Removes a listener from its link if the listener's future is dropped before it is ready.
struct ListenerGuard<'a> {
    link: &'a dyn Link,
    token: Token,
}

impl Drop for ListenerGuard<'_> {
    fn drop(&mut self) {
        self.link.forget_listener(self.token);
    }
}
