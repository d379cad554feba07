//! The processes that run the clients, and the playing of a schedule.

use std::collections::VecDeque;
use std::time::Duration;

use unwedge_core::{Graph, MAX_ATTEMPTS};
use unwedge_protocol::client::{
    Answer, Client, Config, Direction, Event, Incoming, Need, Options, Progress, Recipient,
    Request, RequestId,
};

use super::action::{Action, Choices, Crash, LASTING, Role};
use super::network::{End, Network, SocketNo};
use super::oracle::{Kind, Oracle, Origin, Reached, number_of};
use crate::asks::{Mix, real_pool, with_counterexample};

const ALL: usize = usize::MAX;
const FLOW: Action = Action::Flow { piece: ALL, fast: true };
/// The request for the graph. The oracle numbers all others.
const GRAPH: RequestId = RequestId(u64::MAX);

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
    inbox: VecDeque<Incoming>,
    /// The asks that it has read and not answered.
    asked: VecDeque<Incoming>,
    alive: bool,
}

/// A broker, its clients and their users.
#[derive(Clone, Debug)]
pub struct Simulation {
    network: Network,
    processes: Vec<Process>,
    delayed: Vec<SocketNo>,
    graph: Option<Graph>,
    oracle: Oracle,
}

impl Simulation {
    /// A process for each role, connected and idle.
    pub fn new(roles: &[Role]) -> Self {
        let (processes, delayed, graph) = Default::default();
        let mut this =
            Self { network: Network::new(), processes, delayed, graph, oracle: Oracle::new() };
        this.network.start();
        roles.iter().for_each(|&role| this.start(role));
        this.step(Action::Calm);
        this
    }

    /// The kinds of outcome that users have seen so far.
    pub fn reached(&self) -> &Reached {
        self.oracle.reached()
    }

    /// How many messages are in the inbox of a process.
    pub fn unread(&self, process: usize) -> usize {
        self.processes[process].inbox.len()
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
    /// If a user sees what it should not.
    pub fn step(&mut self, action: Action) -> bool {
        self.oracle.tick();
        self.perform(action).is_some()
    }

    fn perform(&mut self, action: Action) -> Option<()> {
        match action {
            Action::Ask { by, to, seconds } => {
                let timeout = Some(Duration::from_secs(seconds));
                self.send(by, to, 0, Options { timeout, ..Options::default() })?
            }
            Action::AskReleased { by, to } => {
                let timeout = Some(Duration::from_secs(600));
                self.send(by, to, 0, Options { timeout, released: true, ..Options::default() })?
            }
            Action::Block { by, pick } => {
                let origin = self.origin(by)?;
                let (number, ask) = self.oracle.block(origin, pick)?;
                self.submit(by, number, Request::Block(RequestId(ask as u64)));
            }
            Action::DeclareAny { by, among } => {
                let ids = among.map(|session| self.oracle.id(session).to_owned());
                let number = self.oracle.request_any(self.origin(by)?, &ids);
                self.submit(by, number, Request::DeclareAny(&ids));
            }
            Action::Acquire { by, pool, seconds } => {
                let timeout = seconds.map(Duration::from_secs);
                let due = timeout.map(|timeout| self.network.now().instant + timeout);
                let number = self.oracle.record(self.origin(by)?, Kind::Claim { pool, due }, 0);
                self.submit(by, number, Request::Acquire(&real_pool(pool), timeout));
            }
            Action::Send { by, to, padding } => self.send(by, to, padding, Options::default())?,
            Action::Declare { by, other, direction, by_name } => {
                let name = LASTING.get(other).filter(|_| by_name).map(|(_, name)| *name);
                let address = name.unwrap_or(self.oracle.id(other)).to_owned();
                let number =
                    self.oracle.request(self.origin(by)?, Kind::Wait(direction), &address, None);
                self.submit(by, number, Request::Declare(direction, &address));
            }
            Action::BeginCall { by } => {
                let number = self.oracle.record(self.origin(by)?, Kind::Call, 0);
                self.submit(by, number, Request::Call(&number.to_string()));
            }
            Action::DeclareByCall { by, pick } => {
                let (number, call) = self.oracle.declare_by_call(self.origin(by)?, pick)?;
                self.submit(by, number, Request::Declare(Direction::ByCall, &call.to_string()));
            }
            Action::Read { by } => self.read(by)?,
            Action::Fumble { by, times } => (0..times).try_for_each(|_| self.fumble(by))?,
            Action::Reply { by, and_ask } => {
                while self.origin(by).is_some() && self.processes[by].asked.is_empty() {
                    self.read(by)?;
                }
                let (origin, ask) = (self.origin(by)?, self.processes[by].asked.pop_front()?);
                let timeout = and_ask.then_some(Duration::from_secs(600));
                let number = self.oracle.request(
                    origin,
                    self.kind(timeout),
                    ask.from.id(),
                    Some(number_of(&ask)),
                );
                let to = Recipient::Asker {
                    peer: &ask.from,
                    id: &ask.id,
                    failed: number.is_multiple_of(3),
                };
                let options = Options { timeout, ..Options::default() };
                self.submit(by, number, Request::Send(to, &number.to_string(), options));
            }
            Action::Withdraw { by, pick } => {
                // Its user would never know whether the ask blocks.
                let (number, _) =
                    self.pick(by, pick).filter(|it| !matches!(it.1, Kind::Block(_)))?;
                self.withdraw(by, number);
            }
            Action::Release { by, pick } => {
                let (number, Kind::Ask { .. }) = self.pick(by, pick)? else { return None };
                self.oracle.release(number, self.processes[by].socket)?;
                self.with_client(by, |client| client.release(RequestId(number as u64)));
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
            Action::Cut(process) => {
                self.disturb(process)?;
                self.network.cut(self.processes[process].socket?);
            }
            Action::Crash(how) => {
                self.oracle.disturb(None);
                self.oracle.slots.broker_ends(self.network.now().instant, how == Crash::PowerCut);
                if how != Crash::Clean {
                    self.oracle.broker_dies(how == Crash::PowerCut);
                }
                self.network.stop(how);
            }
            Action::Restart => self.restart(),
            Action::Up(socket, most) => self.network.broker_reads(socket, most).then_some(())?,
            Action::Down(socket, most) => {
                let wrote = self.network.broker_writes(socket, most);
                let owner = self.processes.iter().position(|it| it.socket == Some(socket));
                (owner.is_some_and(|process| self.client_reads(process, most)) || wrote)
                    .then_some(())?;
            }
            Action::Connect(process) => self.connect(process).then_some(())?,
            Action::Job { lane, fail } => {
                fail.then(|| self.oracle.disk_fails());
                self.network.finish_job(Some(lane), fail).then_some(())?;
            }
            Action::Delay(socket) => self.delayed.push(socket),
            Action::Flow { piece, fast } => self.flow(piece, fast),
            Action::Time { millis, timers } => {
                self.network.advance(Duration::from_millis(millis));
                timers.then(|| self.fire_timers());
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
            if !self.live().iter().any(|&it| self.processes[it].session == Some(session)) {
                self.step(Action::Start(Role::Lasting(session)));
            }
        }
        self.step(FLOW);
        for by in self.live() {
            while self.step(Action::Read { by }) {}
        }
        self.step(FLOW);
        self.oracle.assert_nothing_was_lost();
        self.live().into_iter().for_each(|process| _ = self.step(Action::Close(process)));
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
        // First those who are reconnecting, and then their waits for one another.
        for _ in 0..50 {
            self.fire_timers();
            self.flow(ALL, true);
            let waiting =
                self.processes.iter().filter(|it| it.alive && it.client.need() == Need::Timer);
            let Some(due) = waiting.filter_map(|it| it.client.poll_timeout()).min() else { break };
            self.network.advance(due.duration_since(self.network.now().instant));
        }
        self.network.advance(Duration::from_millis(100));
        self.fire_timers();
        self.flow(ALL, true);

        if self.live().is_empty() {
            self.start(Role::Lasting(0));
            self.flow(ALL, true);
        }
        let (live, now) = (self.live(), self.network.now());
        let asked = self.with_client(live[0], |client| client.submit(now, GRAPH, Request::Graph));
        assert!(asked.is_ok(), "a client has not reconnected: {asked:?}");
        self.flow(ALL, true);
        let sessions =
            live.iter().map(|&it| self.processes[it].session.expect("it has registered"));
        let sessions = Vec::from_iter(sessions);
        let is_alone = |(index, session)| !sessions[..index].contains(session);
        assert!(sessions.iter().enumerate().all(is_alone), "two processes hold one session");
        self.oracle.calm(now.instant, &sessions, &self.graph.take().expect("no answer to `graph`"));
        for Process { client, asked, .. } in live.iter().map(|&process| &self.processes[process]) {
            for (ask, wanted) in
                asked.iter().filter_map(|it| Some((it, self.oracle.is_wanted(it)?)))
            {
                assert_eq!(client.is_wanted(ask.from.id(), &ask.id), wanted, "wanted? {ask:?}");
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
            if !moved {
                return;
            }
        }
        panic!("the bytes never stop");
    }

    fn fire_timers(&mut self) {
        self.network.fire_timer();
        let now = self.network.now().instant;
        for process in self.live() {
            self.with_client(process, |client| client.handle_timeout(now));
            // The future of an ask or of a slot keeps its own deadline.
            let is_due = |(_, kind): &(usize, Kind)| kind.due().is_some_and(|due| now >= due);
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
                (config.id, config.name) =
                    (LASTING[session].0.into(), Some(LASTING[session].1.into()));
                self.oracle.disturb(Some(session));
            }
            Role::OneShot => (config.id, config.one_shot) = ("ignored".into(), true),
        }
        let client = Client::new(self.network.now().instant, config);
        let (socket, session, inbox, asked) = Default::default();
        self.processes.push(Process { client, role, socket, session, inbox, asked, alive: true });
    }

    fn send(&mut self, by: usize, to: usize, padding: usize, options: Options) -> Option<()> {
        let address = self.oracle.id(to).to_owned();
        let number =
            self.oracle.request(self.origin(by)?, self.kind(options.timeout), &address, None);
        options.released.then(|| self.oracle.never_blocks(number));
        let text = number.to_string() + &" ".repeat(padding);
        self.submit(by, number, Request::Send(Recipient::Named(&address), &text, options));
        Some(())
    }

    fn kind(&self, timeout: Option<Duration>) -> Kind {
        timeout.map_or(Kind::Message, |it| Kind::Ask { due: self.network.now().instant + it })
    }

    fn submit(&mut self, by: usize, number: usize, request: Request) {
        let (now, id) = (self.network.now(), RequestId(number as u64));
        if let Err(failure) = self.with_client(by, |client| client.submit(now, id, request)) {
            self.oracle.unsent(now.instant, number, failure);
        }
    }

    fn pick(&self, process: usize, pick: usize) -> Option<(usize, Kind)> {
        self.oracle.open(process).nth(pick.checked_rem(self.oracle.open(process).count())?)
    }

    fn withdraw(&mut self, by: usize, number: usize) {
        self.oracle.withdraw(number, self.processes[by].socket);
        self.with_client(by, |client| client.withdraw(RequestId(number as u64)));
    }

    fn read(&mut self, by: usize) -> Option<()> {
        self.origin(by)?;
        let message = self.processes[by].inbox.pop_front()?;
        self.oracle.read(&message);
        self.with_client(by, |client| client.report(message.unread, Progress::Handled));
        self.processes[by].asked.extend(message.due.map(|_| message));
        Some(())
    }

    /// As the library does with a message that is taken and then dropped.
    fn fumble(&mut self, by: usize) -> Option<()> {
        self.origin(by)?;
        let inbox = &mut self.processes[by].inbox;
        let message = inbox.front_mut().filter(|message| message.unread.mail.is_some())?;
        let (unread, attempts) = (message.unread, message.attempts + 1);
        let progress = if attempts > MAX_ATTEMPTS {
            inbox.pop_front();
            Progress::Rejected
        } else {
            message.attempts = attempts;
            self.oracle.fumble(message);
            Progress::Attempts(attempts)
        };
        self.with_client(by, |client| client.report(unread, progress));
        Some(())
    }

    fn kill(&mut self, number: usize) -> Option<()> {
        self.disturb(number)?;
        for (request, _) in Vec::from_iter(self.oracle.open(number)) {
            self.oracle.withdraw(request, None);
        }
        self.processes[number].alive = false;
        self.processes[number]
            .socket
            .take()
            .inspect(|&it| self.network.client_ends(it, End::Closed));
        Some(())
    }

    /// Notes that something is about to happen to a process, if it is alive, and returns the time.
    fn disturb(&mut self, process: usize) -> Option<unwedge_core::Instant> {
        let process = Some(&self.processes[process]).filter(|it| it.alive)?;
        match process.role {
            Role::Lasting(session) => self.oracle.disturb(Some(session)),
            Role::OneShot => _ = process.session.inspect(|&it| self.oracle.disturb(Some(it))),
        }
        Some(self.network.now().instant)
    }

    fn origin(&self, process: usize) -> Option<Origin> {
        let &Process { session, socket, alive, .. } = &self.processes[process];
        Some(Origin { process, session: session.filter(|_| alive)?, socket })
    }

    fn live(&self) -> Vec<usize> {
        (0..self.processes.len()).filter(|&process| self.processes[process].alive).collect()
    }
}

/// What the adapter does.
impl Simulation {
    fn connect(&mut self, number: usize) -> bool {
        let (process, now) = (&mut self.processes[number], self.network.now());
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
        let (socket, now) = (self.processes[process].socket, self.network.now().instant);
        let Some(bytes) = socket.and_then(|it| self.network.client_reads(it, most)) else {
            return false;
        };
        self.with_client(process, |client| match bytes.is_empty() {
            true => client.handle_disconnected(now),
            false => client.handle_input(now, &bytes),
        });
        true
    }

    /// One call of a client, and all that its driver does after each.
    fn with_client<T>(&mut self, number: usize, call: impl FnOnce(&mut Client) -> T) -> T {
        let process = &mut self.processes[number];
        let result = call(&mut process.client);
        if let (None, Some(Ok(me))) = (process.session, process.client.joined()) {
            process.session = Some(self.oracle.session(me.id()));
        }
        while let Some(event) = self.processes[number].client.poll_event() {
            if let Some(origin) = self.origin(number) {
                self.pass_on(origin, event);
            }
        }
        let Process { client, socket, alive, .. } = &mut self.processes[number];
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
            socket.take_if(|_| end == End::Closed);
        }
        *alive = client.need() != Need::Nothing;
        result
    }

    fn pass_on(&mut self, origin: Origin, event: Event) {
        let process = &mut self.processes[origin.process];
        match event {
            Event::Outcome(GRAPH, Ok(Answer::Graph(graph))) => self.graph = Some(graph),
            Event::Outcome(id, outcome) => {
                if let Ok(Answer::Reply(reply @ Incoming { due: Some(_), .. })) = &outcome {
                    process.asked.push_back(reply.clone());
                }
                self.oracle.outcome(self.network.now().instant, id.0 as usize, outcome);
            }
            Event::Message(message) => {
                self.oracle.arrives(origin, &message);
                process.inbox.push_back(message);
            }
            Event::Lost(id, ..) => {
                let number = id.rsplit('-').next().and_then(|number| number.parse().ok());
                self.oracle.told_of_loss(origin, number.expect("an id ends in its number"));
            }
            Event::Reconnected => self.oracle.reconnected(origin),
            Event::Closed => {
                let open = self.oracle.open(origin.process).next();
                assert_eq!(open, None, "a closed session has a request with no outcome");
            }
            Event::Warning(warning) => assert!(!warning.contains("frame"), "{warning}"),
            Event::Retracted(..) | Event::AskEnded => {}
        }
    }
}
