//! The processes that run the clients, and the playing of a schedule.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use unwedge_core::session::{
    AckMode, Answer, AskAny, Body, Direction, Disposition, Outgoing, Recipient, ReplyKind, Request,
    RequestSet, Requester, Response, Token,
};
use unwedge_protocol::client::{Client, Config, Event, Need};
use unwedge_protocol::frame::Lease;

use super::action::{Action, Choices, Crash, LASTING, Role};
use super::network::{End, Network, SocketNo};
use super::oracle::{Kind, Oracle, Origin, Reached, number_of};
use super::slots::is_remote;
use crate::asks::{Mix, real_pool, with_counterexample};
use crate::broker::lease;

const ALL: usize = usize::MAX;
const FLOW: Action = Action::Flow { piece: ALL, fast: true };
const LONG: Duration = Duration::from_secs(600);
/// The request for the graph, and the listener for bounces. The oracle numbers all others.
const GRAPH: Token = Token(u64::MAX);
const BOUNCES: Token = Token(u64::MAX - 1);

fn token(number: usize) -> Token {
    Token(number as u64)
}

/// For `?` in an action that is possible only if `condition` holds.
fn require(condition: bool) -> Option<()> {
    if condition { Some(()) } else { None }
}

/// Reads any bytes as a schedule, plays it, and then has everything drain.
///
/// # Panics
/// With the schedule so far, when a property fails.
pub fn play(mix: Mix, bytes: &[u8], reached: &mut Reached) {
    // Too few for the one-shot clients to outgrow a set of 64 sessions.
    const LONGEST: usize = 120;
    let Some((&setup, steps)) = bytes.split_first() else { return };
    let roles = Vec::from_iter((0..usize::from(setup) % 3 + 2).map(Role::Lasting));
    with_counterexample(format_args!("{roles:?}"), &mut Vec::new(), |schedule| {
        let mut simulation = Simulation::new(&roles);
        for &step in steps.as_chunks().0.iter().take(LONGEST) {
            for action in Action::decode(step, mix, &simulation.choices()) {
                schedule.push(action);
                simulation.step(action);
            }
        }
        reached.extend(simulation.drain());
    });
}

/// A client, and what its user holds.
#[derive(Clone, Debug)]
struct Process {
    client: Client,
    role: Role,
    socket: Option<SocketNo>,
    /// Known once it has registered.
    session: Option<usize>,
    /// The task in which it makes its requests.
    task: Option<usize>,
    lease: Option<Lease>,
    /// The position of the last message to come into its inbox.
    arrivals: u64,
    /// The asks that it has read and not answered.
    asked: VecDeque<Arc<Body>>,
    polls: Vec<Polling>,
    /// The outcomes that those have yet to take.
    outcomes: BTreeMap<Token, VecDeque<Response>>,
    alive: bool,
}

/// An `ask_any` that is under way.
#[derive(Clone, Debug)]
struct Polling {
    machine: AskAny,
    task: Option<usize>,
    /// The requests that it has made.
    parts: Vec<usize>,
}

/// A broker, its clients and their users.
#[derive(Clone, Debug)]
pub struct Simulation {
    network: Network,
    processes: Vec<Process>,
    delayed: Vec<SocketNo>,
    leases: usize,
    oracle: Oracle,
}

impl Simulation {
    /// A process for each role, connected and idle.
    pub fn new(roles: &[Role]) -> Self {
        let mut this = Self {
            network: Network::new(),
            processes: Vec::new(),
            delayed: Vec::new(),
            leases: 0,
            oracle: Oracle::new(),
        };
        this.network.start();
        for &role in roles {
            this.start(role);
        }
        this.step(Action::Calm);
        this
    }

    /// The kinds of outcome that users have seen so far.
    pub fn reached(&self) -> &Reached {
        self.oracle.reached()
    }

    /// How many messages are in the inbox of a process.
    pub fn unread(&mut self, process: usize) -> usize {
        self.processes[process].client.session().0.inbox().len()
    }

    pub(super) fn choices(&self) -> Choices {
        Choices {
            processes: self.live(),
            sessions: self.oracle.sessions(),
            sockets: self.network.accepted(),
        }
    }

    /// The session of a process, once it has one.
    pub(super) fn session(&self, process: usize) -> Option<usize> {
        self.processes[process].session
    }

    /// Carries out an action, and tells whether it did anything.
    ///
    /// # Panics
    /// If a user sees what it should not, or a client's invariant is broken.
    pub fn step(&mut self, action: Action) -> bool {
        self.oracle.tick();
        let did_anything = self.perform(action).is_some();
        self.poll_askers();
        for process in &self.processes {
            process.client.assert_invariants();
        }
        self.network.assert_invariants();
        did_anything
    }

    /// Gives `None` if the action is not possible.
    fn perform(&mut self, action: Action) -> Option<()> {
        match action {
            Action::Ask { by, to, seconds } => {
                let ask = self.outgoing(to, Some(Duration::from_secs(seconds)));
                self.send(self.origin(by)?, ask);
            }
            Action::AskReleased { by, to } => {
                let ask = Outgoing { released: true, ..self.outgoing(to, Some(LONG)) };
                self.send(self.origin(by)?, ask);
            }
            Action::Block { by, pick } => {
                let origin = self.origin(by)?;
                let (number, ask) = self.oracle.block(origin, pick)?;
                self.submit(origin, number, &Request::Block(token(ask)));
            }
            Action::DeclareAny { by, among } => {
                let ids = Vec::from(among.map(|session| self.oracle.id(session).to_owned()));
                let origin = self.origin(by)?;
                let number = self.oracle.request_any(origin, &ids);
                self.submit(origin, number, &Request::DeclareAny(ids));
            }
            Action::AskAny { by, among } => {
                let ids = Vec::from(among.map(|session| self.oracle.id(session).to_owned()));
                let origin = self.origin(by)?;
                let now = self.network.now();
                let mut parts = Vec::new();
                let requests = &mut Parts { simulation: self, origin, numbers: &mut parts };
                let machine = AskAny::start(now.instant, requests, ids, String::new(), LONG);
                self.processes[by].polls.push(Polling { machine, task: origin.task, parts });
            }
            Action::Acquire { by, pool, seconds } => {
                let origin = self.origin(by)?;
                let timeout = seconds.map(Duration::from_secs);
                let due = timeout.map(|timeout| self.network.now().instant + timeout);
                let number = self.oracle.record(origin, Kind::Claim { pool, due }, 0);
                self.take_a_lease(by);
                self.submit(origin, number, &Request::Acquire(real_pool(pool), timeout));
            }
            Action::Send { by, to, padding } => {
                let message = Outgoing { text: " ".repeat(padding), ..self.outgoing(to, None) };
                self.send(self.origin(by)?, message);
            }
            Action::Declare { by, other, direction, by_name } => {
                let name = LASTING.get(other).filter(|_| by_name).map(|(_, name)| *name);
                let origin = self.origin(by)?;
                let address = name.unwrap_or(self.oracle.id(other)).to_owned();
                let number = self.oracle.request(origin, Kind::Wait(direction), &address, None);
                self.submit(origin, number, &Request::Declare(direction, address));
            }
            Action::BeginTask { by, kind, nested } => {
                let origin = self.origin(by)?;
                let origin = Origin { task: origin.task.filter(|_| nested), ..origin };
                let number = self.oracle.record(origin, Kind::Task(kind), 0);
                self.processes[by].task = Some(number);
                self.submit(origin, number, &Request::Task(kind));
            }
            Action::Detach { by } => {
                let origin = self.origin(by)?;
                let task = origin.task?;
                self.oracle.release(task, origin.socket)?;
                self.with_client(by, |client| client.release(token(task)));
            }
            Action::Switch { by, pick } => {
                let tasks = self.oracle.open(by).filter(|(_, kind)| matches!(kind, Kind::Task(_)));
                let choices = Vec::from_iter(tasks.map(|(number, _)| Some(number)).chain([None]));
                self.processes[by].task = choices[pick % choices.len()];
            }
            Action::BeginCall { by } => {
                let origin = self.origin(by)?;
                let number = self.oracle.record(origin, Kind::Call, 0);
                self.submit(origin, number, &Request::Call(number.to_string()));
            }
            Action::DeclareByCall { by, pick } => {
                let origin = self.origin(by)?;
                let (number, call) = self.oracle.declare_by_call(origin, pick)?;
                self.submit(
                    origin,
                    number,
                    &Request::Declare(Direction::AwaitedByCall, call.to_string()),
                );
            }
            Action::Read { by } => self.read(by)?,
            Action::Fumble { by, times } => {
                for _ in 0..times {
                    self.fumble(by)?;
                }
            }
            Action::Reply { by, and_ask } => {
                while self.origin(by).is_some() && self.processes[by].asked.is_empty() {
                    self.read(by)?;
                }
                let origin = self.origin(by)?;
                let ask = self.processes[by].asked.pop_front()?;
                let timeout = if and_ask { Some(LONG) } else { None };
                let answers = Some(number_of(&ask));
                let number =
                    self.oracle.request(origin, self.kind(timeout), ask.from.id(), answers);
                let kind =
                    if number.is_multiple_of(3) { ReplyKind::Failure } else { ReplyKind::Answer };
                let to = Recipient::Asker { ask, kind };
                let reply = Outgoing::new(to, number.to_string(), timeout);
                self.submit(origin, number, &Request::Send(reply));
            }
            Action::Withdraw { by, pick } => match self.pick(by, pick) {
                // Its user would never know whether the ask blocks.
                Some((_, Kind::Block(_))) => return None,
                Some((number, _)) => self.withdraw(by, number),
                None => {
                    let Polling { parts, .. } = self.processes[by].polls.pop()?;
                    self.withdraw_parts(by, &parts);
                }
            },
            Action::Release { by, pick } => {
                let (number, Kind::Ask { .. }) = self.pick(by, pick)? else { return None };
                self.oracle.release(number, self.processes[by].socket)?;
                self.with_client(by, |client| client.release(token(number)));
            }
            Action::Start(Role::OneShot) if self.oracle.sessions() + self.live().len() >= 60 => {
                return None;
            }
            Action::Start(role) => self.start(role),
            Action::Close(process) => {
                let now = self.disturb(process)?;
                self.with_client(process, |client| client.close(now));
            }
            Action::Kill(process) => self.kill(process)?,
            Action::Cut(process, side) => {
                self.disturb(process)?;
                self.network.cut(self.processes[process].socket?, side);
            }
            Action::Crash(how) => {
                self.oracle.disturb(None);
                self.oracle.slots.broker_ends(how == Crash::PowerCut);
                if how != Crash::Clean {
                    self.oracle.broker_dies(how == Crash::PowerCut);
                }
                self.network.stop(how);
            }
            Action::Restart => self.restart(),
            Action::Up(socket, most) => require(self.network.broker_reads(socket, most))?,
            Action::Down(socket, most) => {
                let wrote = self.network.broker_writes(socket, most);
                let owner =
                    self.processes.iter().position(|process| process.socket == Some(socket));
                let read = match owner {
                    Some(process) => self.client_reads(process, most),
                    None => false,
                };
                require(read || wrote)?;
            }
            Action::Connect(process) => require(self.connect(process))?,
            Action::Job { queue, fail } => {
                if fail {
                    self.oracle.disk_fails();
                }
                require(self.network.finish_job(Some(queue), fail))?;
            }
            Action::Delay(socket) => self.delayed.push(socket),
            Action::Flow { piece, fast } => self.flow(piece, fast),
            Action::Time { millis, timers } => {
                self.oracle.slots.has_stalled = true;
                self.oracle.slots.has_frozen |= !timers;
                match Duration::from_millis(millis) {
                    span if timers => self.pass(span, |_| {}),
                    span => self.network.advance(span),
                }
            }
            Action::Calm => self.calm(),
        }
        Some(())
    }

    /// The quiet phase. Nothing breaks any more, and everything must come to its end.
    ///
    /// # Panics
    /// If an ask has no outcome, an edge stays, mail is lost, or the broker keeps anything.
    pub fn drain(mut self) -> Reached {
        self.step(Action::Calm);
        let answer = |this: &mut Self, by| this.step(Action::Reply { by, and_ask: false });
        while self.live().into_iter().filter(|&by| answer(&mut self, by)).count() > 0 {
            self.step(FLOW);
        }
        self.oracle.assert_answered();
        for process in self.live() {
            while self.step(Action::Withdraw { by: process, pick: 0 }) {}
        }
        self.step(Action::Calm);
        for session in self.oracle.awaiting_mail() {
            if !self.live().iter().any(|&process| self.processes[process].session == Some(session))
            {
                self.step(Action::Start(Role::Lasting(session)));
            }
        }
        self.step(FLOW);
        for by in self.live() {
            while self.step(Action::Read { by }) {}
        }
        self.step(FLOW);
        self.oracle.assert_nothing_was_lost();
        for process in self.live() {
            self.step(Action::Close(process));
        }
        self.step(FLOW);
        assert_eq!(self.live(), [0; 0], "a closed client has not ended");
        // A day for the last ask or mail to end, and one for the memory of it.
        for _ in 0..2 {
            self.step(Action::Time { millis: 25 * 3_600_000, timers: true });
            self.step(FLOW);
        }
        self.network.assert_empty();
        self.oracle.reached().clone()
    }

    fn restart(&mut self) {
        self.network.start();
        self.oracle.slots.broker_runs(self.network.now().instant);
    }

    fn calm(&mut self) {
        self.delayed.clear();
        self.restart();
        // First those who are reconnecting, then the slots that are kept for others, and then their
        // waits for one another.
        let flow = |this: &mut Self| this.flow(ALL, true);
        self.pass(Duration::ZERO, flow);
        for _ in 0..100 {
            let waiting = self
                .processes
                .iter()
                .filter(|process| process.alive && process.client.need() == Need::Timer);
            let span = match waiting.filter_map(|process| process.client.poll_timeout()).min() {
                Some(due) => due.duration_since(self.network.now().instant),
                None if self.network.reveal_cuts() => Duration::ZERO,
                None if self.network.keeps_a_slot() => Duration::from_millis(500),
                None => break,
            };
            self.pass(span, flow);
        }
        self.pass(Duration::from_millis(100), flow);

        if self.live().is_empty() {
            self.start(Role::Lasting(0));
            self.flow(ALL, true);
        }
        let live = self.live();
        let now = self.network.now();
        let by = Requester { token: GRAPH, task: None };
        let ask = |client: &mut Client| client.submit(now, by, &Request::Graph, Waker::noop());
        assert_eq!(self.with_client(live[0], ask), Ok(()), "a client has not reconnected");
        self.flow(ALL, true);
        let Poll::Ready(Ok(Answer::Graph(graph))) = self.poll_response(live[0], GRAPH) else {
            panic!("no answer to `graph`");
        };
        let sessions =
            live.iter().map(|&process| self.processes[process].session.expect("it has registered"));
        let sessions = Vec::from_iter(sessions);
        let is_alone = |(index, session)| !sessions[..index].contains(session);
        assert!(sessions.iter().enumerate().all(is_alone), "two processes hold one session");
        self.oracle.calm(now.instant, &sessions, &graph);
        for Process { client, asked, .. } in live.iter().map(|&process| &self.processes[process]) {
            for ask in asked {
                let Some(wanted) = self.oracle.is_wanted(ask) else { continue };
                assert_eq!(client.is_wanted(ask), wanted, "wanted? {ask:?}");
            }
        }
    }

    fn flow(&mut self, piece: usize, fast: bool) {
        for _ in 0..1_000_000 {
            let mut moved = fast && self.network.finish_job(None, false);
            for socket in self.network.accepted() {
                moved |=
                    !self.delayed.contains(&socket) && self.network.broker_reads(socket, piece);
                moved |= self.network.broker_writes(socket, piece);
            }
            for process in 0..self.processes.len() {
                moved |= self.connect(process) | self.client_reads(process, piece);
            }
            self.poll_askers();
            if !moved {
                return;
            }
        }
        panic!("the bytes never stop");
    }

    /// Lets time pass. Each client's timers fire on time, and `then` follows.
    fn pass(&mut self, span: Duration, then: impl Fn(&mut Self)) {
        let end = self.network.now().instant + span;
        loop {
            let timers = self.processes.iter().filter(|process| process.alive);
            let next =
                timers.filter_map(|process| process.client.poll_timeout()).fold(end, Ord::min);
            self.network.advance(next.duration_since(self.network.now().instant));
            self.fire_timers();
            then(self);
            if next == end {
                return;
            }
        }
    }

    fn fire_timers(&mut self) {
        self.network.fire_timer();
        let now = self.network.now().instant;
        for process in self.live() {
            self.with_client(process, |client| client.handle_timeout(now));
            // The future of an ask or of a slot keeps its own deadline.
            let is_due = |&(number, kind): &(usize, Kind)| {
                !self.oracle.is_a_part(number) && kind.due().is_some_and(|due| now >= due)
            };
            for (number, _) in Vec::from_iter(self.oracle.open(process).filter(is_due)) {
                self.withdraw(process, number);
            }
        }
    }
}

/// What users do.
impl Simulation {
    fn start(&mut self, role: Role) {
        let mut config = Config {
            cwd: "/".into(),
            prefix: self.processes.len().to_string(),
            ..Config::default()
        };
        match role {
            Role::Lasting(session) => {
                config.id = LASTING[session].0.into();
                config.name = Some(LASTING[session].1.into());
                self.oracle.disturb(Some(session));
            }
            Role::OneShot => (config.id, config.one_shot) = ("ignored".into(), true),
        }
        self.processes.push(Process {
            client: Client::new(self.network.now().instant, config),
            role,
            socket: None,
            session: None,
            task: None,
            lease: None,
            arrivals: 0,
            asked: VecDeque::new(),
            polls: Vec::new(),
            outcomes: BTreeMap::new(),
            alive: true,
        });
    }

    fn outgoing(&self, to: usize, timeout: Option<Duration>) -> Outgoing {
        Outgoing::new(Recipient::Named(self.oracle.id(to).into()), String::new(), timeout)
    }

    /// Notes a message that answers nothing, and puts its number before its text.
    fn note_message(&mut self, origin: Origin, message: &mut Outgoing) -> usize {
        let Recipient::Named(address) = &message.to else { panic!("{message:?} is a reply") };
        let number = self.oracle.request(origin, self.kind(message.timeout), address, None);
        if message.released {
            self.oracle.never_blocks(number);
        }
        message.text.insert_str(0, &number.to_string());
        number
    }

    fn send(&mut self, origin: Origin, mut message: Outgoing) {
        let number = self.note_message(origin, &mut message);
        self.submit(origin, number, &Request::Send(message));
    }

    fn kind(&self, timeout: Option<Duration>) -> Kind {
        match timeout {
            Some(timeout) => Kind::Ask { due: self.network.now().instant + timeout },
            None => Kind::Message,
        }
    }

    fn submit(&mut self, origin: Origin, number: usize, request: &Request) {
        let now = self.network.now();
        let by = Requester { token: token(number), task: origin.task.map(token) };
        let client = &mut self.processes[origin.process].client;
        if let Err(error) = client.submit(now, by, request, Waker::noop()) {
            self.keep_for_its_asker(origin.process, number, &Err(error.clone()));
            self.oracle.unsent(now.instant, number, error);
        }
        self.with_client(origin.process, |_| {});
    }

    /// One of the open requests that the user has in its own hands.
    fn pick(&self, process: usize, pick: usize) -> Option<(usize, Kind)> {
        let is_free = |number| !self.oracle.is_a_part(number) && !self.oracle.is_in_use(number);
        let own = Vec::from_iter(self.oracle.open(process).filter(|&(number, _)| is_free(number)));
        own.get(pick.checked_rem(own.len())?).copied()
    }

    fn withdraw(&mut self, by: usize, number: usize) {
        self.oracle.withdraw(number, self.processes[by].socket);
        if self.processes[by].task == Some(number) {
            self.processes[by].task = None;
        }
        self.with_client(by, |client| client.withdraw(token(number)));
    }

    fn withdraw_parts(&mut self, by: usize, parts: &[usize]) {
        for &number in parts {
            if self.oracle.is_open(number) {
                self.withdraw(by, number);
            }
        }
    }

    /// Lets each `ask_any` take what has come for it.
    fn poll_askers(&mut self) {
        for process in 0..self.processes.len() {
            for mut polling in std::mem::take(&mut self.processes[process].polls) {
                let Some(origin) = self.origin(process) else { break };
                let origin = Origin { task: polling.task, ..origin };
                let now = self.network.now();
                let requests = &mut Parts { simulation: self, origin, numbers: &mut polling.parts };
                match polling.machine.poll(now.instant, requests) {
                    Poll::Pending => self.processes[process].polls.push(polling),
                    Poll::Ready(reply) => {
                        self.oracle.first_answer(&polling.parts, &reply);
                        self.withdraw_parts(process, &polling.parts);
                    }
                }
            }
        }
    }

    fn read(&mut self, by: usize) -> Option<()> {
        let now = self.origin(by).map(|_| self.network.now())?;
        let next = self.with_client(by, |client| client.poll_recv(now, AckMode::Auto, None));
        let Poll::Ready(Some(unread)) = next else { return None };
        self.oracle.read(&unread.message, unread.attempts);
        if unread.message.is_ask() {
            self.processes[by].asked.push_back(unread.message);
        }
        Some(())
    }

    /// Takes the next message, if that is mail, and fails to handle it.
    fn fumble(&mut self, by: usize) -> Option<()> {
        let now = self.origin(by).map(|_| self.network.now())?;
        require(self.processes[by].client.session().0.inbox().next()?.message.is_mail())?;
        let next = self.with_client(by, |client| client.poll_recv(now, AckMode::Manual, None));
        let Poll::Ready(Some(unread)) = next else { return None };
        self.oracle.fumble(&unread.message);
        self.with_client(by, |client| client.end_attempt(now, unread, Disposition::Retry));
        Some(())
    }

    fn kill(&mut self, number: usize) -> Option<()> {
        self.disturb(number)?;
        for (request, _) in Vec::from_iter(self.oracle.open(number)) {
            self.oracle.withdraw(request, None);
        }
        self.processes[number].alive = false;
        if let Some(lease) = self.processes[number].lease {
            self.network.disk.leases.insert(lease, false);
        }
        if let Some(socket) = self.processes[number].socket.take() {
            self.network.client_ends(socket, End::Closed);
        }
        Some(())
    }

    /// Notes that something is about to happen to a process, if it is alive, and returns the time.
    fn disturb(&mut self, process: usize) -> Option<unwedge_core::Instant> {
        let process = &self.processes[process];
        require(process.alive)?;
        match process.role {
            Role::Lasting(session) => self.oracle.disturb(Some(session)),
            Role::OneShot => {
                if let Some(session) = process.session {
                    self.oracle.disturb(Some(session));
                }
            }
        }
        Some(self.network.now().instant)
    }

    fn origin(&self, process: usize) -> Option<Origin> {
        let &Process { session, socket, task, alive, .. } = &self.processes[process];
        Some(Origin { process, session: session.filter(|_| alive)?, socket, task })
    }

    fn live(&self) -> Vec<usize> {
        (0..self.processes.len()).filter(|&process| self.processes[process].alive).collect()
    }
}

/// What the adapter does.
impl Simulation {
    fn connect(&mut self, number: usize) -> bool {
        let process = &mut self.processes[number];
        let now = self.network.now();
        if !process.alive || !matches!(process.client.need(), Need::Connect { .. }) {
            return false;
        }
        process.socket = self.network.connect();
        match process.socket {
            Some(_) => self.with_client(number, |client| client.handle_connected(now)),
            None => self.with_client(number, |client| client.handle_disconnected(now.instant)),
        }
        true
    }

    fn client_reads(&mut self, process: usize, most: usize) -> bool {
        let socket = self.processes[process].socket;
        let now = self.network.now();
        let Some(bytes) = socket.and_then(|socket| self.network.client_reads(socket, most)) else {
            return false;
        };
        self.with_client(process, |client| match bytes.is_empty() {
            true => client.handle_disconnected(now.instant),
            false => client.handle_input(now, &bytes),
        });
        true
    }

    fn take_a_lease(&mut self, number: usize) {
        let process = &mut self.processes[number];
        if process.lease.is_none() && !is_remote(number) {
            self.leases += 1;
            self.network.disk.leases.insert(*process.lease.insert(lease(self.leases)), true);
        }
        process.client.set_lease(process.lease);
    }

    /// One call of a client, and all that its driver does after each.
    fn with_client<T>(&mut self, number: usize, call: impl FnOnce(&mut Client) -> T) -> T {
        let process = &mut self.processes[number];
        let result = call(&mut process.client);
        if let (None, Some(Ok(me))) = (process.session, process.client.joined()) {
            process.session = Some(self.oracle.session(me.id()));
        }
        if let Some(origin) = self.origin(number) {
            self.look(origin);
        }
        let Process { client, socket, alive, lease, .. } = &mut self.processes[number];
        drop(client.take_wakes());
        if !client.has_claims()
            && let Some(spent) = lease.take()
        {
            self.network.disk.leases.remove(&spent);
        }
        if let Some(open) = *socket {
            let output = client.output();
            while output.size() > 0 {
                match self.network.client_writes(open, output.pending()) {
                    true => output.advance(output.pending().len()),
                    false => output.discard(),
                }
            }
            let end = match client.need() {
                Need::Input => End::Open,
                Need::Shutdown => End::Shut,
                _ => End::Closed,
            };
            self.network.client_ends(open, end);
            if end == End::Closed {
                *socket = None;
            }
        }
        *alive = client.need() != Need::Nothing;
        result
    }

    fn poll_response(&mut self, process: usize, token: Token) -> Poll<Response> {
        let (session, wakes) = self.processes[process].client.session();
        session.poll_response(token, Waker::noop(), wakes)
    }

    /// Shows the oracle all that a user can see and has not seen.
    fn look(&mut self, origin: Origin) {
        let process = origin.process;
        while let Some(event) = self.processes[process].client.poll_event() {
            match event {
                Event::Reconnected => self.oracle.reconnected(origin),
                Event::Warning(warning) => assert!(!warning.contains("frame"), "{warning}"),
            }
        }
        for (number, kind) in Vec::from_iter(self.oracle.open(process)) {
            let Poll::Ready(outcome) = self.poll_response(process, token(number)) else { continue };
            match &outcome {
                Ok(Answer::Reply(reply)) if reply.is_ask() => {
                    self.processes[process].asked.push_back(reply.clone());
                }
                // It lets go of a lost slot at once.
                Err(_) if matches!(kind, Kind::Claim { .. } | Kind::Slot(_)) => {
                    self.processes[process].client.withdraw(token(number));
                }
                _ => {}
            }
            self.keep_for_its_asker(process, number, &outcome);
            self.oracle.outcome(self.network.now().instant, number, outcome);
        }

        let Process { client, arrivals, .. } = &mut self.processes[process];
        let (session, wakes) = client.session();
        for unread in session.inbox() {
            if unread.position > *arrivals {
                *arrivals = unread.position;
                self.oracle.arrives(origin, &unread.message, unread.attempts);
            }
        }
        while let Poll::Ready(Some(bounce)) =
            session.poll_undelivered((BOUNCES, Waker::noop()), wakes)
        {
            let id = bounce.id().to_string();
            let number = id.rsplit('-').next().and_then(|number| number.parse().ok());
            self.oracle.bounced(origin, number.expect("an id ends in its number"));
        }
        if session.is_closed() {
            let open = self.oracle.open(process).next();
            assert_eq!(open, None, "a closed session has a request with no outcome");
        }
    }

    fn keep_for_its_asker(&mut self, process: usize, number: usize, outcome: &Response) {
        if self.oracle.is_a_part(number) {
            let outcomes = self.processes[process].outcomes.entry(token(number)).or_default();
            outcomes.push_back(outcome.clone());
        }
    }
}

/// The requests of one `ask_any`.
struct Parts<'a> {
    simulation: &'a mut Simulation,
    origin: Origin,
    numbers: &'a mut Vec<usize>,
}

impl RequestSet for Parts<'_> {
    fn submit(&mut self, mut request: Request) -> Token {
        let Self { simulation, origin, numbers } = self;
        let number = match &mut request {
            Request::DeclareAny(ids) => simulation.oracle.request_any(*origin, ids),
            Request::Send(ask) => simulation.note_message(*origin, ask),
            Request::BlockAny(asks) => {
                let asks = Vec::from_iter(asks.iter().map(|ask| ask.0 as usize));
                simulation.oracle.request_any_of(*origin, &asks)
            }
            other => panic!("`ask_any` has no use for {other:?}"),
        };
        simulation.oracle.make_a_part(number);
        numbers.push(number);
        simulation.submit(*origin, number, &request);
        token(number)
    }

    fn poll(&mut self, token: Token) -> Poll<Response> {
        let outcomes = self.simulation.processes[self.origin.process].outcomes.get_mut(&token);
        outcomes.and_then(VecDeque::pop_front).map_or(Poll::Pending, Poll::Ready)
    }

    fn withdraw(&mut self, token: Token) {
        self.simulation.withdraw_parts(self.origin.process, &[token.0 as usize]);
    }
}
