//! `Session`, the API for asking, over a hub or a broker.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use futures_lite::future::or;
use unwedge_core::session::{
    Answer, AskError, Closing, Delivery, Direction, Outgoing, Recipient, Request, Response, Taking,
    Token, Undelivered, failure,
};
use unwedge_core::{BrokerStatus, Graph, Peer, Pool, SessionInfo, TaskKind};

use super::any::AskAny;
use super::call::Call;
use super::future::{Ask, Sending, WaitGuard};
use super::link::{Link, unordered_token};
use super::message::Message;
use super::messages::Messages;
use super::permit::{Acquire, Permit, Terms};
use super::request::{Actor, InFlight};
use super::taken::Taken;
use crate::clock::{self, Alarm};
use crate::runtime::Runtime;

/// An agent's handle for asking and answering, from [`Hub::join`](crate::Hub::join) or
/// [`Session::connect`].
///
/// Other sessions are named by id or by name, in any letter case; through a broker, the start of
/// an id will do. Clones are the same session, which leaves when the last one, and its last
/// claim on a slot, is dropped.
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
    /// For claims, which keep the session from leaving and so from giving their slots away.
    member: Arc<Actor<R>>,
    /// For all other requests, which end when it leaves.
    actor: Arc<Actor<R>>,
    ask_timeout: Duration,
}

impl<R: Runtime> Session<R> {
    pub(crate) fn new(link: Arc<dyn Link>, ask_timeout: Duration) -> Self {
        Self::of(Actor::session(link), ask_timeout)
    }

    fn of(member: Arc<Actor<R>>, ask_timeout: Duration) -> Self {
        Self { actor: member.without_membership(), member, ask_timeout }
    }

    /// Begins a task that this session waits for, as for a tool call.
    ///
    /// The handle is the same session, but its asks, waits and slots are the task's own. So parallel
    /// tasks take turns at a lock, and a real deadlock through one is still refused. The task ends when
    /// its last handle, request and permit are dropped. A task can have tasks.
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

    fn begin_task(&self, kind: TaskKind) -> Self {
        Self::of(self.member.begin_task(&self.actor, kind), self.ask_timeout)
    }

    /// This session as others see it.
    pub fn me(&self) -> &Peer {
        self.link().me()
    }

    /// Says what this session is doing, for [`SessionInfo::status`]. It lasts across reconnects.
    pub fn set_status(&self, status: impl AsRef<str>) {
        self.link().set_status(status.as_ref());
    }

    /// Asks, and waits for the reply: 10 minutes at most, unless another timeout is set.
    ///
    /// Until then this session counts as blocked on `to`. If `to` is already waiting for it,
    /// directly or through others, the ask fails at once with [`AskError::Deadlock`].
    #[doc = example!(start)]
    /// # let hub = Hub::new();
    /// # let (planner, _worker) = (hub.join("planner")?, hub.join("worker")?);
    /// let ask = planner.ask("worker", "status?").timeout(Duration::from_millis(10));
    /// assert!(matches!(ask.await, Err(AskError::TimedOut { .. })));
    #[doc = example!(end)]
    pub fn ask(&self, to: impl Into<String>, text: impl Into<String>) -> Ask<R> {
        self.ask_of(Recipient::Named(to.into()), text.into(), None)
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
        to: impl IntoIterator<Item = impl Into<String>>,
        text: impl Into<String>,
    ) -> AskAny<R> {
        let to = to.into_iter().map(Into::into).collect();
        AskAny::new(&self.actor, to, text.into(), self.ask_timeout)
    }

    /// Sends a message that needs no reply. It is never refused for deadlock.
    pub fn send(&self, to: impl Into<String>, text: impl Into<String>) -> Sending<R> {
        self.send_to(Recipient::Named(to.into()), text.into())
    }

    /// The next of this session's messages that was accepted and will not be handled; `None` once
    /// the session has closed and none is left. Cancel-safe.
    pub async fn undelivered(&self) -> Option<Undelivered> {
        self.listen(|listener| self.link().poll_undelivered(listener)).await
    }

    /// The next message, ask or late reply; `None` once the session has closed and none is left.
    ///
    /// Cancel-safe. A message counts as handled once it has been returned from here. To decide that
    /// yourself, use [`take`](Self::take). A broker cannot be told of one that is returned after the
    /// session has closed, and keeps it as mail.
    pub async fn recv(&self) -> Option<Message> {
        let next = self.listen(|listener| self.link().poll_recv(Taking::ForGood, Some(listener)));
        Some(Message::new(next.await?.message, self.link()))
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
        let Poll::Ready(next) = self.link().poll_recv(Taking::ForGood, None) else { return None };
        Some(Message::new(next?.message, self.link()))
    }

    /// As [`recv`](Self::recv), but the message comes again unless it is acknowledged. Cancel-safe.
    ///
    /// Once the session has closed, this leaves alone what a broker keeps as mail.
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
        let next = self.listen(|listener| self.link().poll_recv(Taking::OnLoan, Some(listener)));
        Some(Taken::new(self.link(), next.await?))
    }

    /// As [`take`](Self::take), if a message is there already.
    pub fn try_take(&self) -> Option<Taken> {
        let Poll::Ready(next) = self.link().poll_recv(Taking::OnLoan, None) else { return None };
        Some(Taken::new(self.link(), next?))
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
        let next = self.listen(|listener| self.link().poll_peek(listener));
        Some(Message::new(next.await?, self.link()))
    }

    /// How many messages are there already.
    pub fn unread(&self) -> usize {
        self.link().unread()
    }

    /// Answers an ask. If the ask has ended, the answer still arrives, marked late.
    pub async fn reply(
        &self,
        ask: &Message,
        text: impl Into<String>,
    ) -> Result<Delivery, AskError> {
        self.answer(ask, false, text.into()).await
    }

    /// Answers an ask with a failure, which the asker gets as [`AskError::Failed`].
    pub async fn fail(
        &self,
        ask: &Message,
        reason: impl Into<String>,
    ) -> Result<Delivery, AskError> {
        self.answer(ask, true, reason.into()).await
    }

    /// Answers an ask with a question, in one step: if the question is refused, nothing is sent.
    pub fn reply_and_ask(&self, ask: &Message, text: impl Into<String>) -> Ask<R> {
        let to = Recipient::Asker { ask: ask.body().clone(), failed: false };
        self.ask_of(to, text.into(), Some(Box::new(ask.clone())))
    }

    /// Completes once nobody waits for the answer to `ask`: it was cancelled, has expired or is
    /// answered, or the broker was lost. Race it against the work, to stop early. Cancel-safe.
    pub async fn unwanted(&self, ask: &Message) {
        let (Some(due), mut alarm) = (ask.body().due, Alarm::<R>::new()) else { return };
        let ended = self.listen(|listener| self.link().poll_unwanted(ask.body(), Some(listener)));
        or(ended, poll_fn(|cx| alarm.poll_until(cx, due))).await;
    }

    /// Declares that this session is blocked on `other`, as a parent is on its child, so that an
    /// ask from `other` is refused at once instead of hanging.
    ///
    /// It fails with [`AskError::Deadlock`] if `other` is already waiting for this session.
    pub async fn wait_for(&self, other: impl Into<String>) -> Result<WaitGuard<R>, AskError> {
        self.declare(Request::Declare(Direction::For, other.into())).await
    }

    /// Declares that `parent` is blocked on this session: `wait_for` from the child's side. Through a
    /// task too, it is the whole session that is waited for.
    pub async fn awaited_by(&self, parent: impl Into<String>) -> Result<WaitGuard<R>, AskError> {
        self.declare(Request::Declare(Direction::By, parent.into())).await
    }

    /// Begins a [`Call`], in which the processes that this session starts can declare that it waits
    /// for them. A hub and pi-intercom's broker have none, and give [`AskError::Unsupported`].
    ///
    /// It does not wait for the broker, so that a frozen one holds up no tool. Before you give the id to
    /// a session that is connected already, await any request, such as [`sessions`](Self::sessions).
    pub fn begin_call(&self) -> Result<Call<R>, AskError> {
        self.begin_call_as(format!("{}/{}", self.me().id(), uuid::Uuid::new_v4().simple()))
    }

    /// As [`begin_call`](Self::begin_call), with an id that those processes can work out themselves.
    /// While two calls have one id, nobody can declare a wait through either.
    #[doc(hidden)]
    pub fn begin_call_as(&self, id: impl Into<String>) -> Result<Call<R>, AskError> {
        Call::begin(&self.actor, id.into())
    }

    /// Declares that the session which has this [`Call`] open is blocked on this one, until that call
    /// ends. If it has ended, or the broker has yet to hear of it, the error is [`AskError::NotFound`].
    pub async fn awaited_by_call(&self, id: impl Into<String>) -> Result<WaitGuard<R>, AskError> {
        self.declare(Request::Declare(Direction::ByCall, id.into())).await
    }

    /// Declares that this session is blocked until any of `others` is done. It is refused for
    /// deadlock only if all of them would be stuck.
    ///
    /// The wait ends as soon as one of them leaves. To wait on for the rest, declare it again.
    pub async fn wait_for_any(
        &self,
        others: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<WaitGuard<R>, AskError> {
        self.declare(Request::DeclareAny(others.into_iter().map(Into::into).collect())).await
    }

    /// Waits for a slot of `pool`, first come, first served, and for as long as an ask would.
    ///
    /// Meanwhile this session counts as blocked. If the slot could never come, because its holders
    /// wait for this session, it fails at once with [`AskError::Deadlock`]. A session may hold
    /// several slots, but a lock is not reentrant.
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
        Acquire::new(&self.member, self.terms(pool))
    }

    /// Takes a slot of `pool` if one is free, and does not wait for one.
    pub async fn try_acquire(&self, pool: &Pool) -> Result<Option<Permit<R>>, AskError> {
        let mut request = InFlight::new(&self.member, Request::Acquire(pool.clone(), None));
        let outcome = request.answer().await;
        // A slot that has come and gone unseen is given back too.
        request.ticket.keep_open();
        match outcome {
            Ok(Answer::Granted) => Ok(Some(Permit::new(request.ticket, self.terms(pool)))),
            Err(AskError::TimedOut { .. }) => Ok(None),
            other => Err(failure(other)),
        }
    }

    /// The sessions that can be reached, oldest first. One-shot clients are not among them.
    pub async fn sessions(&self) -> Result<Vec<SessionInfo>, AskError> {
        match self.request(Request::Sessions).await {
            Ok(Answer::Sessions(sessions)) => Ok(sessions),
            other => Err(failure(other)),
        }
    }

    /// Who waits for whom, now.
    pub async fn graph(&self) -> Result<Graph, AskError> {
        match self.request(Request::Graph).await {
            Ok(Answer::Graph(graph)) => Ok(*graph),
            other => Err(failure(other)),
        }
    }

    /// The broker's version, limits and counters.
    pub async fn broker_status(&self) -> Result<BrokerStatus, AskError> {
        match self.request(Request::Status).await {
            Ok(Answer::Status(status)) => Ok(*status),
            other => Err(failure(other)),
        }
    }

    /// Leaves, for every clone and task, gives back its slots, and waits up to 2 s for the broker to have seen that.
    pub async fn close(&self) {
        self.link().close(clock::now::<R>());
        self.listen(|listener| self.link().poll_closed(Closing::Done, Some(listener))).await;
    }

    /// Whether the session has been closed: by `close`, with its hub, or by another
    /// connection that took its id. One that is only reconnecting is not.
    pub fn is_closed(&self) -> bool {
        self.link().poll_closed(Closing::Begun, None).is_ready()
    }

    /// Completes once `is_closed` holds. Cancel-safe.
    pub async fn closed(&self) {
        self.listen(|listener| self.link().poll_closed(Closing::Begun, Some(listener))).await;
    }

    fn link(&self) -> &Arc<dyn Link> {
        &self.actor.link
    }

    fn terms(&self, pool: &Pool) -> Terms {
        Terms { pool: pool.clone(), timeout: self.ask_timeout }
    }

    async fn request(&self, request: Request) -> Response {
        InFlight::new(&self.actor, request).answer().await
    }

    async fn answer(
        &self,
        ask: &Message,
        failed: bool,
        mut text: String,
    ) -> Result<Delivery, AskError> {
        let ask = ask.body();
        match self.link().reply_at_once(ask, failed, &mut text) {
            Some(sent) => sent.map(|()| Delivery::Delivered),
            None => self.send_to(Recipient::Asker { ask: ask.clone(), failed }, text).await,
        }
    }

    fn ask_of(&self, to: Recipient, text: String, answers: Option<Box<Message>>) -> Ask<R> {
        let outgoing = Outgoing::new(to, text, Some(self.ask_timeout));
        Ask::new(&self.actor, outgoing, self.ask_timeout, answers)
    }

    fn send_to(&self, to: Recipient, text: String) -> Sending<R> {
        Sending(InFlight::new(&self.actor, Request::Send(Outgoing::new(to, text, None))))
    }

    async fn declare(&self, wait: Request) -> Result<WaitGuard<R>, AskError> {
        let mut request = InFlight::new(&self.actor, wait);
        match request.answer().await {
            Ok(Answer::Declared(peer)) => {
                Ok(WaitGuard { ticket: request.ticket, peers: vec![peer] })
            }
            Ok(Answer::DeclaredAny(peers)) if !peers.is_empty() => {
                Ok(WaitGuard { ticket: request.ticket, peers })
            }
            other => Err(failure(other)),
        }
    }

    async fn listen<T>(&self, mut poll: impl FnMut((Token, &Waker)) -> Poll<T>) -> T {
        let listener = Listener { link: &**self.link(), token: unordered_token() };
        let heard = poll_fn(|cx| poll((listener.token, cx.waker()))).await;
        // Whatever made it ready has taken its waker already.
        std::mem::forget(listener);
        heard
    }
}

/// Takes its waker out of the session's state when its future is dropped.
struct Listener<'a> {
    link: &'a dyn Link,
    token: Token,
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.link.forget_listener(self.token);
    }
}
