//! [`Server`]: carries out each request, and keeps what the requests have made.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;
use tokio_util::sync::CancellationToken;
use unwedge_adapter::internal::nesting::{Context, Id, Receiver, WaitKind};
use unwedge_cli_common::connect::try_begin_call;
use unwedge_tokio::{Chunks, Command, Pool, Shell, TerminalSize, WaitGuard};

use crate::command::RunOptions;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::hub::{Hub, ParentWait};
use crate::job::Job;
use crate::member::{Member, Received, ReceivedAsk, Receiving, Wait};
use crate::process::Process;
use crate::receipt::{Receipt, Settlement};
use crate::request::{Envelope, Program, Request, Start};
use crate::slot::{Claim, Release, Slot, SlotWatch};
use crate::{READ_SIZE, answer, command};

pub struct Server {
    host_pid: u32,
    host: RefCell<Host>,
    answers: UnboundedSender<String>,
    /// How many notifications there have been.
    notifications: Cell<u64>,
    /// The requests that are under way.
    jobs: RefCell<HashMap<Id, Job>>,
    things: RefCell<HashMap<Id, Thing>>,
    /// Those of the things that are hubs on a broker.
    broker_hubs: RefCell<BTreeMap<Id, Rc<Hub>>>,
    /// The reads that have been answered, and that the host has yet to settle.
    receipts: RefCell<HashMap<Id, Receipt>>,
}

/// What a request has made, which lasts until the host closes it.
enum Thing {
    /// A run whose request is still open.
    Run(CancellationToken),
    Process(Rc<Process>),
    Shell(Shell),
    Hub(Rc<Hub>),
    Session {
        hub: Rc<Hub>,
        member: Rc<Member>,
        _parent: Option<ParentWait>,
    },
    Ask(Rc<ReceivedAsk>),
    Loop {
        _receiving: Receiving,
    },
    Wait {
        _edge: WaitGuard,
        _wait: Wait,
    },
    Slot(Slot),
    Release {
        _release: Release,
    },
}

impl Server {
    pub fn new(host_pid: u32, answers: UnboundedSender<String>) -> Self {
        Self {
            host_pid,
            host: RefCell::default(),
            answers,
            notifications: Cell::new(0),
            jobs: RefCell::default(),
            things: RefCell::default(),
            broker_hubs: RefCell::default(),
            receipts: RefCell::default(),
        }
    }

    /// It fails only if the line is not JSON-RPC at all.
    pub fn handle_line(self: &Rc<Self>, line: &[u8]) -> io::Result<()> {
        let Envelope { id } = serde_json::from_slice(line)?;
        let wants_answer = id.is_some();
        let id = id.unwrap_or_else(|| self.new_notification_id());
        let request =
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(line));

        let server = Rc::clone(self);
        let job = Job::start(async move {
            let result = match request {
                Ok(request) => server.carry_out(id, request).await,
                Err(error) => Err(Error::of_bad_params(&error)),
            };
            if wants_answer {
                server.answer(id, result);
            } else if let Err(error) = result {
                // Such as a `close` of a slot that was lost, which nobody waits to hear of.
                tracing::debug!(%error, "a notification has failed");
            }
            drop(server.jobs.borrow_mut().remove(&id));
        });
        if let Some(job) = job {
            self.jobs.borrow_mut().insert(id, job);
        }
        Ok(())
    }

    fn answer(&self, id: Id, result: Result<Value>) {
        let line = match result {
            Ok(result) => format!("{{\"jsonrpc\":\"2.0\",\"id\":{},\"result\":{result}}}\n", id.0),
            Err(error) => {
                format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "error": error.to_json()}))
            }
        };
        if self.answers.send(line).is_err() {
            tracing::debug!("the host has gone before its answer");
        }
    }

    /// Ends everything. Runs go first, so that none goes on working under a slot that has passed on.
    pub fn shut_down(&self) {
        drop(self.jobs.take());
        let mut things = self.things.take();
        things.retain(|_, thing| !matches!(thing, Thing::Process(_) | Thing::Shell(_)));
        drop(self.receipts.take());
        drop(things);
    }

    /// A notification is a job like any other. Its id counts down from the top, which no host reaches.
    fn new_notification_id(&self) -> Id {
        self.notifications.set(self.notifications.get() + 1);
        Id(u64::MAX - self.notifications.get())
    }

    async fn carry_out(&self, id: Id, request: Request) -> Result<Value> {
        match request {
            Request::Close { id } => return self.close(id).await,
            Request::Ack { id } => self.acknowledge(id),
            Request::Cancel { id } => self.cancel(id),

            Request::SetHost(params) => *self.host.borrow_mut() = Host::new(params),

            // Runs.
            Request::Run(start) => return self.run(id, *start).await,
            Request::Spawn(start) => return self.spawn(id, *start, Process::spawn),
            Request::SpawnPiped(start) => return self.spawn(id, *start, Process::spawn_piped),
            Request::OpenShell { options } => {
                self.keep(id, Thing::Shell(command::shell(options, self.host.borrow().clone())?));
            }

            // Processes.
            Request::Wait { process } => {
                return Ok(answer::report(&self.process(process)?.running.wait().await));
            }
            Request::Stop { process } => {
                return Ok(answer::report(&self.process(process)?.running.cancel().await));
            }
            Request::Forget { process } => {
                self.process(process)?.running.wait().await;
                self.close(process).await?;
            }
            Request::Why { process } => {
                return Ok(self.process(process)?.running.why().await.to_string().into());
            }
            Request::Write { process, data } => self.process(process)?.write(data.0).await?,
            Request::CloseStdin { process } => self.process(process)?.close_stdin().await,
            Request::Interrupt { process } => self.process(process)?.running.interrupt(),
            Request::Resize { process, rows, columns } => {
                self.process(process)?.running.resize(TerminalSize { rows, columns });
            }
            Request::ReadChunk { process } => {
                let read = async |output: &mut Chunks| {
                    Ok(output.next().await.as_ref().map(answer::chunk).into())
                };
                return Ok(self.provisional(id, self.process(process)?.read_output(read).await?));
            }
            Request::ReadSome { process, timeout } => {
                let read = async |output: &mut Chunks| {
                    Ok(output.read_some(timeout.get(), READ_SIZE).await.text().into())
                };
                return Ok(self.provisional(id, self.process(process)?.read_output(read).await?));
            }
            Request::ReadUntil { process, text, timeout } => {
                let read = async |output: &mut Chunks| {
                    Ok(output.read_until(&text, timeout.get()).await?.text().into())
                };
                return Ok(self.provisional(id, self.process(process)?.read_output(read).await?));
            }
            Request::ReadPipe { process, line } => {
                return Ok(self.provisional(id, self.process(process)?.read_pipe(line).await?));
            }

            // Hubs.
            Request::OpenHub { broker } => {
                let hub = Rc::new(Hub::new(id, self.host_pid, &self.host.borrow(), broker)?);
                if hub.broker_settings().is_some() {
                    self.broker_hubs.borrow_mut().insert(id, Rc::clone(&hub));
                }
                self.keep(id, Thing::Hub(hub));
            }
            Request::Sessions { hub } => {
                let root = self.hub(hub)?.root().await?;
                let sessions = root.session.sessions().await?;
                let peers = sessions.iter().map(|info| info.peer());
                return Ok(answer::peers(peers.filter(|&peer| peer != root.session.me())));
            }
            Request::Graph { hub } => {
                let graph = self.hub(hub)?.root().await?.session.graph().await?;
                return Ok(answer::graph(&graph));
            }
            Request::OpenSession { hub, name, session_id, context } => {
                let hub = self.hub(hub)?;
                let parent = self.enclosing_member(&hub, &context).await?;
                let (member, parent) =
                    hub.open_session(id, &name, session_id, &parent, &context).await?;
                let me = answer::peer(member.session.me());
                self.keep(id, Thing::Session { hub, member, _parent: parent });
                return Ok(me);
            }

            // Sessions.
            Request::Ask { session, to, text, timeout, context } => {
                let (hub, member) = self.session(session)?;
                let wait = member.begin_wait(id, WaitKind::Explicit, &context);
                let ask = async || match timeout.get() {
                    Some(timeout) => wait.task().ask(&to, &text).timeout(timeout).await,
                    None => wait.task().ask(&to, &text).await,
                };
                let reply = member.unless_ended(hub.judge(&member, ask)).await?;
                return Ok(self.deliver(id, &member, member.receive_reply(reply), context));
            }
            Request::AskAny { session, to, text, timeout, context } => {
                let (_, member) = self.session(session)?;
                let wait = member.begin_wait(id, WaitKind::Explicit, &context);
                // It can be refused after its asks have gone out, and so is never begun again.
                let mut ask = wait.task().ask_any(to, text);
                if let Some(timeout) = timeout.get() {
                    ask = ask.timeout(timeout);
                }
                let reply = member.unless_ended(ask).await?;
                return Ok(self.deliver(id, &member, member.receive_reply(reply), context));
            }
            Request::Send { session, to, text } => {
                let (_, member) = self.session(session)?;
                let sending = member.session.send(to, text);
                let message_id = sending.id().to_string();
                return Ok(json!({"id": message_id, "status": answer::delivery(sending.await?)}));
            }
            Request::WaitFor { session, other, context } => {
                let (hub, member) = self.session(session)?;
                let wait = member.begin_wait(id, WaitKind::Explicit, &context);
                let edge = hub.judge(&member, async || wait.task().wait_for(&other).await).await?;
                self.keep(id, Thing::Wait { _edge: edge, _wait: wait });
            }
            Request::SetStatus { session, status } => {
                self.session(session)?.1.session.set_status(status);
            }
            Request::Recv { session, context } => {
                let (_, member) = self.session(session)?;
                let received = member.unless_ended(member.receive(id)).await?;
                return Ok(self.deliver(id, &member, received, context));
            }
            Request::BeginLoop { session, context } => {
                let receiving =
                    self.session(session)?.1.begin_receiving(id, Receiver::Loop(context));
                self.keep(id, Thing::Loop { _receiving: receiving });
            }
            Request::Undelivered { session } => {
                let (_, member) = self.session(session)?;
                return Ok(self.provisional(id, member.unless_ended(member.read_bounce()).await?));
            }
            Request::Reply { ask: ask_id, text } => {
                let ask = self.ask(ask_id)?;
                ask.session.reply(&ask.message, text).await?;
                self.remove(ask_id);
            }
            Request::Fail { ask: ask_id, text } => {
                let ask = self.ask(ask_id)?;
                ask.session.fail(&ask.message, text).await?;
                self.remove(ask_id);
            }
            Request::Unwanted { ask } => {
                // Nobody waits for the answer to a plain message, or to an ask that has been answered.
                if let Ok(ask) = self.ask(ask) {
                    ask.session.unwanted(&ask.message).await;
                }
            }

            // Slots.
            Request::Acquire { hub, pool, slots, timeout, context } => {
                let hub = self.hub(hub)?;
                let member = self.enclosing_member(&hub, &context).await?;
                let pool = Pool::new(pool, slots);
                let claim = Claim { id, hub, member: Rc::clone(&member), pool, timeout, context };
                self.keep(id, Thing::Slot(member.unless_ended(Slot::acquire(claim)).await?));
            }
            Request::Release { slot } => {
                self.keep(id, Thing::Release { _release: self.slot(slot)?.release().await? });
            }
            Request::Regain { slot, timeout } => {
                let slot = self.slot(slot)?;
                let timeout = timeout.get().unwrap_or(Duration::MAX);
                return match tokio::time::timeout(timeout, slot.regained()).await {
                    Ok(Ok(())) => Ok(true.into()),
                    Ok(Err(error)) => Err(error.into()),
                    Err(_elapsed) => Ok(false.into()),
                };
            }
            Request::Lost { slot } => return Err(self.slot(slot)?.lost().await.into()),
        }
        Ok(Value::Null)
    }

    fn acknowledge(&self, id: Id) {
        self.settle(id, Settlement::Read);
        if let Some(Thing::Slot(slot)) = self.things.borrow_mut().get_mut(&id) {
            slot.acknowledge();
        }
    }

    async fn close(&self, id: Id) -> Result<Value> {
        let job = self.jobs.borrow_mut().remove(&id);
        // A request that is given up gets no answer, since the host has stopped waiting for one.
        drop(job);
        self.settle(id, Settlement::PutBack);

        match self.remove(id) {
            Some(Thing::Process(process)) => return Ok(answer::report(&process.close().await)),
            Some(Thing::Shell(shell)) => shell.close().await,
            Some(Thing::Hub(hub)) => {
                self.broker_hubs.borrow_mut().remove(&id);
                hub.close().await;
            }
            Some(Thing::Session { hub, member, .. }) => hub.close_session(&member).await,
            Some(Thing::Slot(slot)) => slot.close()?,
            // Dropping these ends them.
            Some(
                Thing::Run(_)
                | Thing::Ask(_)
                | Thing::Loop { .. }
                | Thing::Wait { .. }
                | Thing::Release { .. },
            )
            | None => {}
        }
        Ok(Value::Null)
    }
}

/// Runs.
impl Server {
    async fn run(&self, id: Id, start: Start) -> Result<Value> {
        let Start { program, options, context } = start;
        let on_broker = self.member_on_a_broker(&context);
        let mut command = self.command(program, options, on_broker.as_ref())?;

        // Through a call, an `unwedge ask` or an agent in the run declares that the session waits for it.
        let wait = on_broker.map(|(_, member)| member.begin_wait(id, WaitKind::Inferred, &context));
        let call = wait.as_ref().and_then(|wait| try_begin_call(wait.task()));
        if let Some(call) = &call {
            command = command.envs(call.vars());
        }

        let cancel = CancellationToken::new();
        self.keep(id, Thing::Run(cancel.clone()));
        let result = command.run_until(cancel.cancelled()).await;
        self.remove(id);
        Ok(answer::report(&result?))
    }

    fn spawn(&self, id: Id, start: Start, spawn: fn(Command) -> Result<Process>) -> Result<Value> {
        let on_broker = self.member_on_a_broker(&start.context);
        let command = self.command(start.program, start.options, on_broker.as_ref())?;
        let process = spawn(command)?;
        let pid = process.running.id();
        self.keep(id, Thing::Process(Rc::new(process)));
        Ok(pid.into())
    }

    /// If the run is made `on_broker`, it is led to that same broker.
    fn command(
        &self,
        program: Program,
        options: RunOptions,
        on_broker: Option<&(Rc<Hub>, Rc<Member>)>,
    ) -> Result<Command> {
        // The host cannot tell us its umask, since reading that changes it for all its threads.
        #[cfg(unix)]
        unwedge_adapter::internal::ancestry::copy_umask_of(self.host_pid);

        let host = self.host.borrow();
        let mut command = match program {
            Program::Words(words) => command::of_words(words, &options, &host)?,
            Program::Script { shell, text } => match self.things.borrow().get(&shell) {
                Some(Thing::Shell(shell)) => shell.command(text.into_os_string()),
                _ => return Err(Error::Closed("shell")),
            },
        };
        if let Some((hub, _)) = on_broker
            && let Some(settings) = hub.broker_settings()
        {
            command = command.pass_settings(settings);
        }
        options.apply(command, &host)
    }

    fn cancel(&self, id: Id) {
        if let Some(Thing::Run(cancel)) = self.things.borrow().get(&id) {
            cancel.cancel();
        }
    }
}

/// Messages.
impl Server {
    /// The answer that gives the host a message. If that is an ask, it is kept under the request's id.
    fn deliver(&self, id: Id, member: &Rc<Member>, received: Received, context: Context) -> Value {
        let Received { message, is_late, receipt } = received;
        let result = answer::message(&message, is_late);
        if message.expects_reply() {
            self.keep(id, Thing::Ask(Rc::new(member.keep_ask(id, message, context))));
        }
        self.provisional(id, (result, receipt))
    }
}

/// The tables.
impl Server {
    fn keep(&self, id: Id, thing: Thing) {
        self.things.borrow_mut().insert(id, thing);
    }

    fn remove(&self, id: Id) -> Option<Thing> {
        self.things.borrow_mut().remove(&id)
    }

    /// Keeps the receipt of a read, and returns its result.
    fn provisional(&self, id: Id, (result, receipt): (Value, Receipt)) -> Value {
        self.receipts.borrow_mut().insert(id, receipt);
        result
    }

    fn settle(&self, id: Id, settlement: Settlement) {
        if let Some(receipt) = self.receipts.borrow_mut().remove(&id) {
            receipt.settle(settlement);
        }
    }

    fn process(&self, id: Id) -> Result<Rc<Process>> {
        match self.things.borrow().get(&id) {
            Some(Thing::Process(process)) => Ok(Rc::clone(process)),
            _ => Err(Error::Closed("process")),
        }
    }

    fn hub(&self, id: Id) -> Result<Rc<Hub>> {
        match self.things.borrow().get(&id) {
            Some(Thing::Hub(hub)) => Ok(Rc::clone(hub)),
            _ => Err(Error::Closed("hub")),
        }
    }

    fn session(&self, id: Id) -> Result<(Rc<Hub>, Rc<Member>)> {
        match self.things.borrow().get(&id) {
            Some(Thing::Session { hub, member, .. }) => Ok((Rc::clone(hub), Rc::clone(member))),
            _ => Err(Error::Closed("session")),
        }
    }

    fn ask(&self, id: Id) -> Result<Rc<ReceivedAsk>> {
        match self.things.borrow().get(&id) {
            Some(Thing::Ask(ask)) => Ok(Rc::clone(ask)),
            _ => Err(Error::NotAsked),
        }
    }

    fn slot(&self, id: Id) -> Result<SlotWatch> {
        match self.things.borrow().get(&id) {
            Some(Thing::Slot(slot)) => Ok(slot.watch()),
            _ => Err(Error::Closed("slot")),
        }
    }

    /// The sessions whose bodies a request is in and that are still open, from the innermost outwards.
    fn enclosing_sessions(&self, context: &Context) -> impl Iterator<Item = (Rc<Hub>, Rc<Member>)> {
        context.sessions().filter_map(|id| self.session(id).ok())
    }

    /// The innermost of those that is on `hub`, or else the hub's root.
    async fn enclosing_member(&self, hub: &Rc<Hub>, context: &Context) -> Result<Rc<Member>> {
        match self.enclosing_sessions(context).find(|(its_hub, _)| Rc::ptr_eq(its_hub, hub)) {
            Some((_, member)) => Ok(member),
            None => hub.root().await,
        }
    }

    /// The session that other processes can see waiting for a run: the innermost that is on a broker, or else
    /// the root of a broker's hub under whose slot the run is.
    fn member_on_a_broker(&self, context: &Context) -> Option<(Rc<Hub>, Rc<Member>)> {
        let session =
            self.enclosing_sessions(context).find(|(hub, _)| hub.broker_settings().is_some());
        if session.is_some() {
            return session;
        }
        for hub in self.broker_hubs.borrow().values() {
            if let Some(root) = hub.connected_root()
                && root.has_holder(context)
            {
                return Some((Rc::clone(hub), root));
            }
        }
        None
    }
}
