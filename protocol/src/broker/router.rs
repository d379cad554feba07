//! The router: it gives each input to the part that owns it, and passes on what that part reports.

use unwedge_core::BrokerStatus;

use super::asks::{AskEvent, Asks, Leaving};
use super::connections::{Change, CloseReason, Connections, Phase};
use super::history::Key;
use super::mailboxes::Mail;
use super::messages::{Context, Messages, Routed, Saving};
use super::registration::Registration;
use super::roster::{Roster, Stored};
use super::{Config, Event, Need, views};
use crate::frame::{
    BrokerFrame, ClientFrame, DeclareWait, Dialect, FEATURE, Malformed, Object, Receipt, Text,
    decode, encode, field,
};
use crate::limits::{self, check_id, is_expired};
use crate::pi::{Bus, Commit, PiFrame};
use crate::prelude::*;
use crate::session::{Identity, Uuids};
use crate::store::{self, Disk, Job, JobId, RecordError};
use crate::{ConnId, Now};

/// What follows a job that a connection waits for.
#[derive(Clone, Debug)]
enum After {
    /// This answer, if there is one.
    Answer(Option<String>),
    Register(Box<Registration>),
    Mail(Box<Saving>),
    Commit(Commit),
}

/// A whole broker, without I/O.
#[derive(Clone, Debug, Default)]
pub struct Router {
    config: Config,
    now: Now,
    started: Instant,
    idle_at: Option<Instant>,
    next_sweep: Instant,
    uuids: Uuids,
    events: VecDeque<Event>,
    waiting: Map<JobId, (ConnId, After)>,
    /// The look-ups of folders that are under way.
    lookups: BTreeSet<JobId>,
    conns: Connections,
    roster: Roster,
    asks: Asks,
    messages: Messages,
    disk: Disk,
    bus: Bus,
}

/// Lends the parts that a request passes through. A method would borrow the whole router.
macro_rules! context {
    ($router:ident) => {
        &mut Context {
            now: $router.now,
            config: &$router.config,
            roster: &$router.roster,
            asks: &mut $router.asks,
            conns: &mut $router.conns,
            disk: &mut $router.disk,
        }
    };
}

/// What the driver calls.
impl Router {
    /// A broker with no connections and nothing stored.
    pub fn new(now: Now, config: Config) -> Self {
        let (started, idle_at) = (now.instant, config.idle_exit.map(|span| now.instant + span));
        let (uuids, bus, new) = (Uuids(config.seed), Bus::new(config.seed), Self::default());
        Self { config, now, started, idle_at, uuids, messages: Messages::new(now), bus, ..new }
    }

    /// Takes back the list of sessions. Call it before restoring mail.
    pub fn restore_absent(&mut self, contents: &[u8]) -> Result<(), RecordError> {
        let Stored { sessions } = store::read(contents)?;
        sessions.iter().for_each(|it| _ = self.remember(&it.session, it.left_at));
        Ok(())
    }

    /// Takes back the file `name` of the mail folder.
    pub fn restore_mail(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        let (owner, mail) = Mail::read(name, contents, |who, at| self.remember(who, at))?;
        let one_shot = mail.stored.sender.one_shot.then_some(mail.key.session);
        self.messages.restore(context!(self), owner, mail);
        one_shot.inspect(|&sender| self.forget(sender));
        Ok(())
    }

    /// Takes back the file `name` of the state folder, or its backup.
    pub fn restore_state(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        self.bus.restore(name, contents)
    }

    /// The list of sessions to store, so that the next broker takes mail for today's.
    pub fn absent_record(&self, now: Now) -> String {
        store::write(&self.roster.stored(now.unix_ms))
    }

    /// The broker's version, limits and counters.
    pub fn broker_status(&self) -> BrokerStatus {
        let ((sessions, absent), conns) = (self.roster.counts(), self.conns.len());
        let own = [("connections", conns), ("sessions", sessions), ("absent_sessions", absent)];
        let counters = self.asks.counters().chain(self.messages.counters()).chain(own);
        let counters = Vec::from_iter(counters.map(|(name, count)| (name, count as u64)));
        let timeout = ("ask_timeout_ms", self.config.ask_timeout.as_millis() as u64);
        let uptime = self.now.instant.duration_since(self.started);
        BrokerStatus::new(self.config.pid, uptime, &[limits::ALL, &[timeout]].concat(), &counters)
    }

    /// The next thing to do.
    pub fn poll_event(&mut self) -> Option<Event> {
        let job = self.disk.poll_job().map(|(id, job)| Event::Disk(id, job));
        job.or_else(|| self.conns.poll_event()).or_else(|| self.events.pop_front())
    }

    /// The earliest deadline. An idle broker has none.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let parts = [self.asks.poll_timeout(), self.conns.poll_timeout(), self.idle_at];
        parts.into_iter().flatten().min()
    }

    /// Does what is due.
    pub fn handle_timeout(&mut self, now: Now) {
        self.now = now;
        self.asks.handle_timeout(now, &self.roster);
        self.conns.handle_timeout(now.instant);
        // It rides on other work, so that an idle broker never wakes.
        if now.instant >= self.next_sweep {
            self.next_sweep = now.instant + Duration::from_secs(60);
            self.messages.sweep(context!(self));
            self.forget_the_longest_gone();
        }
        self.settle();
        if self.idle_at.take_if(|due| now.instant >= *due).is_some() {
            self.events.push_back(Event::Idle);
        }
    }

    /// Takes a new connection, from a peer that is known to be the broker's owner.
    pub fn accept(&mut self, now: Now) -> ConnId {
        self.step(now, |router| router.conns.accept(now.instant))
    }

    /// What to do with a connection after writing its output.
    pub fn need(&self, conn: ConnId) -> Need {
        self.conns.need(conn)
    }

    /// The bytes to write to a connection.
    pub fn output(&self, conn: ConnId) -> &[u8] {
        self.conns.output(conn)
    }

    /// Notes that the first `count` bytes of [`Self::output`] were written.
    pub fn handle_written(&mut self, now: Now, conn: ConnId, count: usize) {
        let session = self.conns.handle_written(conn, count);
        if let Some(owner) = session.filter(|&owner| self.messages.mail().has_mail(owner)) {
            self.step(now, |router| router.messages.flush(context!(router), owner));
        }
    }

    /// Notes that a connection cannot be written to. What it has already sent still counts.
    pub fn handle_write_error(&mut self, conn: ConnId) {
        self.conns.handle_write_error(conn);
    }

    /// Takes bytes that were read, and handles up to one turn's frames.
    pub fn handle_input(&mut self, now: Now, conn: ConnId, bytes: &[u8]) {
        self.step(now, |router| {
            let Some(mut input) = router.conns.begin_turn(now.instant, conn, bytes) else { return };
            for _ in 0..limits::TURN {
                let next = router.conns.may_go_on(conn).then(|| input.next_frame().transpose());
                let Some(frame) = next.flatten() else { break };
                let frame = frame.map_err(|too_long| CloseReason::Limit(too_long.to_string()));
                if let Err(reason) = frame.and_then(|frame| router.dispatch(conn, frame)) {
                    router.conns.close_for(now.instant, conn, &reason);
                }
                router.settle();
            }
            router.conns.end_turn(conn, input);
        });
    }

    /// Notes that a read for [`Need::LastInput`] found nothing.
    pub fn handle_silence(&mut self, now: Now, conn: ConnId) {
        self.step(now, |router| router.conns.handle_silence(now.instant, conn));
    }

    /// Notes the end of a connection's input, or a failure to read it.
    pub fn handle_eof(&mut self, now: Now, conn: ConnId) {
        self.step(now, |router| router.conns.handle_eof(now.instant, conn));
    }

    /// Takes the result of a job: the real path for a [`Job::Resolve`], or the system's error.
    pub fn handle_done(&mut self, now: Now, job: JobId, result: Result<Option<String>, String>) {
        self.lookups.remove(&job);
        self.step(now, |router| router.resume(job, result));
    }
}

/// One frame.
impl Router {
    fn dispatch(&mut self, conn: ConnId, bytes: &[u8]) -> Result<(), CloseReason> {
        let (before, frame) = (self.disk.latest(), Object::from_bytes(bytes)?);
        let kind = field::<Text>(&frame, "type")?.decode();
        let by = self.conns.session(conn).and_then(|session| self.roster.connected(session));
        if self.config.pi {
            let receipt = by.zip(frame.get("receipt")).filter(|_| kind == "message_receipt");
            let free = receipt.is_some_and(|(by, it)| self.messages.is_receipt_due(by.id, it));
            if !free && !self.conns.is_within_rate(self.now.instant, conn) {
                return Err(CloseReason::Limit("Intercom broker rate limit exceeded".into()));
            }
        }
        // Whatever is wrong with a `send` costs only that send.
        if kind != "send" || by.is_none() {
            frame.check_nesting().map_err(CloseReason::Limit)?;
            let request_id = field(&frame, "requestId").map_or("", Text::escaped);
            check_id("requestId", request_id).map_err(CloseReason::Limit)?;
        }
        match (&*kind, by) {
            ("send", Some(by)) => match self.messages.send(context!(self), by, &frame) {
                Routed::Verdict(verdict) => self.answer(conn, before, Some(verdict)),
                Routed::Saving(mail) => self.wait_for_disk(conn, After::Mail(mail)),
            },
            ("register", None) => self.register(conn, &frame)?,
            ("health", _) => {
                let request_id = field(&frame, "requestId")?;
                let ok = BrokerFrame::HealthOk { request_id, protocol: "pi-intercom", version: 1 };
                self.conns.send(conn, &ok.encode());
            }
            (_, by) => self.request(by.ok_or(Malformed("type"))?.id, &frame)?,
        }
        Ok(())
    }

    /// Any other frame from a session.
    fn request(&mut self, me: SessionId, frame: &Object) -> Result<(), CloseReason> {
        let Some(by) = self.roster.connected(me) else { return Ok(()) };
        let (now, conn, before) = (self.now.instant, by.conn, self.disk.latest());
        let key = |id: String| Key::new(me, &id);
        match ClientFrame::decode(frame)? {
            request if request.is_addition() && !by.who.is_ours() => Err(Malformed("type"))?,
            ClientFrame::Register(_) | ClientFrame::Send(_) => Err(Malformed("type"))?,
            ClientFrame::Unregister => {
                self.conns.enter(now, conn, Phase::Unregistered);
                self.leave(me, Leaving::Unregistered);
            }
            ClientFrame::Presence { .. } => self.presence(me, frame)?,
            ClientFrame::CancelAsk { message_id } => {
                self.asks.withdraw(now, &self.roster, &key(message_id));
                self.answer(conn, before, None);
            }
            ClientFrame::CancelMessage { message_id } => {
                let answer = self.messages.cancel(context!(self), by, &message_id);
                self.answer(conn, before, Some(answer));
            }
            ClientFrame::MessageReceipt { receipt } => {
                let id = decode::<Receipt>(receipt)?.message_id;
                self.messages.receipt(context!(self), by, &id, receipt);
            }
            ClientFrame::ReleaseAsk { message_id } => self.asks.release(now, &key(message_id)),
            ClientFrame::DeclareWait(wait) => self.declare(me, wait)?,
            ClientFrame::EndWait { wait_id } => self.asks.end_wait(now, &key(wait_id)),
            ClientFrame::MailAck { mail_id } => self.messages.discard(context!(self), me, mail_id),
            ClientFrame::Read { bytes } => {
                self.conns.credit(conn, bytes);
                self.messages.flush(context!(self), me);
            }
            ClientFrame::List { request_id } => views::list(context!(self), by, request_id),
            ClientFrame::Graph { request_id } => views::graph(context!(self), by, request_id),
            ClientFrame::Status { request_id } => {
                let status = self.broker_status();
                self.conns.send(conn, &BrokerFrame::Status { request_id, status }.encode());
            }
            ClientFrame::Other => {
                if let Some((job, commit)) = self.bus.handle(self.now.unix_ms, by, frame)? {
                    self.disk.start(job);
                    self.wait_for_disk(conn, After::Commit(commit));
                }
            }
        }
        Ok(())
    }

    fn declare(&mut self, me: SessionId, wait: DeclareWait) -> Result<(), CloseReason> {
        check_id("waitId", &wait.wait_id).map_err(CloseReason::Limit)?;
        wait.to.as_ref().xor(wait.from.as_ref()).ok_or(Malformed("to or from"))?;
        let Some(by) = self.roster.connected(me) else { return Ok(()) };
        let declared = self.asks.declare(self.now, &self.roster, by, &wait);
        let answer = match &declared {
            Ok(other) => BrokerFrame::WaitDeclared { wait_id: wait.wait_id, peer: other.into() },
            Err(refusal) => BrokerFrame::verdict(&wait.wait_id, Err(refusal.clone())),
        };
        self.conns.send(by.conn, &answer.encode());
        // A nameless one-shot client takes the name of the session that it works for.
        let nameless = wait.from.is_some() && by.who.one_shot && by.who.name.is_none();
        if let Some(name) = declared.iter().find_map(Peer::name).filter(|_| nameless) {
            self.roster.set_profile(me, by.profile.renamed(name)?);
        }
        Ok(())
    }

    /// Answers once the files that have changed since the job `before` are as the answer implies.
    fn answer(&mut self, conn: ConnId, before: JobId, frame: Option<String>) {
        self.pass_on_events();
        match self.disk.latest() == before {
            true => frame.iter().for_each(|frame| self.conns.send(conn, frame)),
            false => self.wait_for_disk(conn, After::Answer(frame)),
        }
    }

    /// Handles nothing more from `conn` until the latest job is done.
    fn wait_for_disk(&mut self, conn: ConnId, after: After) {
        self.waiting.insert(self.disk.latest(), (conn, after));
        self.conns.set_waits_for_disk(conn, true);
    }

    fn resume(&mut self, job: JobId, result: Result<Option<String>, String>) {
        let Some((conn, after)) = self.waiting.remove(&job) else { return };
        let before = self.disk.latest();
        self.conns.set_waits_for_disk(conn, false);
        match after {
            After::Answer(frame) => self.answer(conn, before, frame),
            After::Register(mut registration) => {
                result.into_iter().flatten().for_each(|real| registration.identity.folder = real);
                self.join(conn, *registration);
            }
            After::Mail(mail) => {
                let verdict = self.messages.saved(context!(self), *mail, result.err());
                self.answer(conn, before, Some(verdict));
            }
            After::Commit(commit) => self.bus.committed(conn, &commit, result.map(drop)),
        }
        self.conns.attend(conn);
    }

    /// One input: what is due comes first, and what follows from the input comes last.
    fn step<T>(&mut self, now: Now, input: impl FnOnce(&mut Self) -> T) -> T {
        self.handle_timeout(now);
        let result = input(self);
        self.settle();
        result
    }

    fn settle(&mut self) {
        self.pass_on_events();
        while let Some(change) = self.conns.poll_change(self.now.instant) {
            match change {
                Change::Lost(session) => self.leave(session, Leaving::Dropped),
                // A hung file system must not keep a session out.
                Change::Overdue(lookup) => self.resume(lookup, Ok(None)),
            }
            self.pass_on_events();
        }
    }

    fn pass_on_events(&mut self) {
        self.bus.frames().for_each(|(conn, frame)| self.conns.notify(conn, &frame));
        self.asks.take_endings(self.now, &self.roster);
        while let Some(event) = self.asks.poll_event() {
            match event {
                AskEvent::Tell(conn, frame) => self.conns.notify(conn, &frame),
                AskEvent::Note(note) => self.events.push_back(Event::Note(note)),
                AskEvent::Closed(ask, file) => {
                    self.messages.ask_closed(self.now.instant, &ask);
                    file.map(|path| self.disk.start(Job::RemoveHint { path }));
                }
            }
        }
    }
}

/// Sessions that come, change and go.
impl Router {
    fn register(&mut self, conn: ConnId, frame: &Object) -> Result<(), CloseReason> {
        // First, so that our client is told what is wrong with the rest.
        self.conns.set_dialect(conn, Dialect::of(frame));
        let registration = Registration::new(frame, &mut self.uuids)?;
        let Identity { one_shot, folder, .. } = &registration.identity;
        if *one_shot || !folder.starts_with('/') || self.lookups.len() >= limits::LOOKUPS {
            self.join(conn, registration);
        } else {
            let lookup = self.disk.start(Job::Resolve { folder: folder.clone() });
            self.lookups.insert(lookup);
            self.conns.enter(self.now.instant, conn, Phase::Registering(lookup));
            self.wait_for_disk(conn, After::Register(Box::new(registration)));
        }
        Ok(())
    }

    fn join(&mut self, conn: ConnId, mut registration: Registration) {
        let (now, extensions) = (self.now.instant, mem::take(&mut registration.extensions));
        if let Err(reason) = self.roster.check_room(&registration.identity, &registration.profile) {
            self.conns.close_for(now, conn, &CloseReason::Limit(reason));
        }
        if !self.conns.is_open(conn) {
            return;
        }
        let me = self.roster.find(&registration.identity).unwrap_or_else(|| self.asks.join());
        if let Some(replaced) = self.roster.connected(me) {
            self.conns.close_for(now, replaced.conn, &CloseReason::Replaced);
            self.messages.disconnect(me);
            self.asks.disconnect(self.now, &self.roster, replaced, Leaving::Replaced);
        }
        let former_namesakes = self.roster.namesakes(me);
        self.roster.connect(self.now, me, conn, registration);
        self.conns.enter(now, conn, Phase::Registered(me));
        self.asks.connect(me);
        self.idle_at = None;

        let Some(session) = self.roster.connected(me) else { return };
        let features = &["extension-bus-v1", "exact-send-v1", FEATURE];
        let session_id = session.who.id.clone();
        self.conns.send(conn, &BrokerFrame::Registered { session_id, features }.encode());
        let news = encode(&PiFrame::SessionJoined { session: session.profile });
        self.roster.watchers(session).for_each(|watcher| self.conns.notify(watcher, &news));
        self.bus.join(session, &extensions);
        self.messages.collect(context!(self), me, former_namesakes);
    }

    fn presence(&mut self, me: SessionId, frame: &Object) -> Result<(), Malformed> {
        let Some(by) = self.roster.connected(me) else { return Ok(()) };
        let (profile, changed) = by.profile.updated(frame, self.now.unix_ms)?;
        if let Err(reason) = self.roster.check_room(by.who, &profile) {
            self.conns.send(by.conn, &BrokerFrame::error(reason).encode());
            return Ok(());
        }
        let news = encode(&PiFrame::PresenceUpdate { session: &profile });
        let watchers = Vec::from_iter(self.roster.watchers(by));
        let renamed = by.who.clone().named_as(&profile) != *by.who;
        let former_namesakes = renamed.then(|| self.roster.namesakes(me));
        self.roster.set_profile(me, profile);
        former_namesakes.into_iter().for_each(|it| self.messages.collect(context!(self), me, it));
        if self.roster.is_news(self.now.instant, me, changed) {
            watchers.into_iter().for_each(|watcher| self.conns.offer(watcher, &news));
        }
        Ok(())
    }

    fn leave(&mut self, me: SessionId, how: Leaving) {
        let Some(session) = self.roster.connected(me) else { return };
        self.bus.join(session, &[]);
        self.bus.frames().for_each(|(conn, frame)| self.conns.notify(conn, &frame));
        let news = encode(&PiFrame::SessionLeft { session_id: &session.who.id });
        self.roster.watchers(session).for_each(|watcher| self.conns.notify(watcher, &news));
        self.asks.disconnect(self.now, &self.roster, session, how);
        self.messages.disconnect(me);
        let one_shot = session.who.one_shot;
        self.roster.disconnect(self.now.unix_ms, me);
        self.pass_on_events();
        self.messages.collect(context!(self), me, Vec::new());
        if one_shot {
            self.forget(me);
        }
        self.forget_the_longest_gone();
        let idle = self.config.idle_exit.filter(|_| self.roster.counts().0 == 0);
        self.idle_at = idle.map(|span| self.now.instant + span);
    }

    /// Notes a session that an earlier broker knew.
    fn remember(&mut self, who: &Identity, left_ms: u64) -> SessionId {
        let id = self.roster.find(who).unwrap_or_else(|| self.asks.join());
        self.roster.remember(id, who, left_ms);
        id
    }

    /// Forgets those who left too long ago, and more while there are too many.
    fn forget_the_longest_gone(&mut self) {
        let room = limits::ABSENT + self.messages.mail().counts().0;
        let excess = self.roster.counts().1.saturating_sub(room);
        let absent = self.roster.absent().filter(|&(_, id)| !self.is_needed(id)).enumerate();
        let old =
            absent.take_while(|&(nth, it)| nth < excess || is_expired(self.now.unix_ms, it.0));
        Vec::from_iter(old).into_iter().for_each(|(_, (_, id))| self.forget(id));
    }

    /// The one way in which an absent session is forgotten, so that no part can keep it.
    fn forget(&mut self, id: SessionId) {
        if !self.is_needed(id) {
            self.asks.forget(self.now.instant, &self.roster, id);
            self.roster.forget(id);
        }
    }

    fn is_needed(&self, absent: SessionId) -> bool {
        self.asks.is_in_grace(absent) || self.messages.mail().has_mail(absent)
    }
}
