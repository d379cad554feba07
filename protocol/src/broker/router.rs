//! The router: it gives each input to the part that owns it, and passes on what that part reports.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use unwedge_core::{BrokerStatus, Instant, SessionId};

use super::asks::{AskEvent, Asks};
use super::connections::{Change, CloseReason, Connections, Phase};
use super::disk::Disk;
use super::driver::{Config, Event, Need, Note};
use super::history::Key;
use super::identity::Identity;
use super::inspect;
use super::mailboxes::StoredMail;
use super::messages::{Context, Messages, Outcome, Saving, disconnected};
use super::registration::Registration;
use super::roster::{Roster, Stored};
use crate::frame::{
    AskEnding, BrokerFrame, ClientFrame, DeclareWait, Dialect, FEATURE, Malformed, Object, Receipt,
    Text, decode, encode, field,
};
use crate::limits::{self, check_id, is_expired};
use crate::pi::{Bus, Commit, Notices, PiFrame};
use crate::store::{self, Job, JobId, RecordError};
use crate::types::{ConnId, Map, Now, Uuids};

/// What follows a job that a connection waits for.
#[derive(Clone, Debug)]
enum After {
    /// This answer, if there is one.
    Answer(Option<String>),
    Register(Box<Registration>),
    Mail(Saving),
    Commit(Commit),
}

/// How a session's connection has ended.
#[derive(Clone, Copy, PartialEq)]
enum Leaving {
    Unregistered,
    Dropped,
}

/// A whole broker, without I/O.
#[derive(Clone, Debug)]
pub struct Router {
    config: Config,
    now: Now,
    started: Instant,
    idle_at: Option<Instant>,
    next_sweep: Instant,
    uuids: Uuids,
    events: VecDeque<Event>,
    waiting: Map<JobId, (ConnId, After)>,
    conns: Connections,
    roster: Roster,
    asks: Asks,
    messages: Messages,
    disk: Disk,
    notices: Notices,
    bus: Bus,
}

/// Lends [`Messages`] the other parts. A method would borrow the whole router.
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
        let (events, waiting, conns, roster, asks, disk, notices, bus) = Default::default();
        Self {
            now,
            started: now.instant,
            idle_at: config.idle_exit.map(|span| now.instant + span),
            next_sweep: now.instant,
            uuids: Uuids::new(config.seed),
            messages: Messages::new(now),
            config,
            events,
            waiting,
            conns,
            roster,
            asks,
            disk,
            notices,
            bus,
        }
    }

    /// Takes back the list of sessions. Call it before restoring mail.
    pub fn restore_absent(&mut self, contents: &[u8]) -> Result<(), RecordError> {
        let Stored { sessions } = store::read(contents)?;
        sessions.iter().for_each(|it| _ = self.remember(&it.session, it.left_at));
        Ok(())
    }

    /// Takes back the file `name` of the mail folder.
    pub fn restore_mail(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        let (number, mail) = StoredMail::read(name, contents)?;
        let [to, sender] = [&mail.to, &mail.sender].map(|who| self.remember(who, mail.queued_at));
        let one_shot = mail.sender.one_shot;
        self.messages.restore(context!(self), [to, sender], (number, mail))?;
        if one_shot {
            self.forget(sender);
        }
        Ok(())
    }

    /// Takes back the file `name` of the state folder, or its backup.
    pub fn restore_state(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        self.bus.restore(name, contents)
    }

    /// The list of sessions to store, so that the next broker takes mail for today's.
    pub fn absent_record(&self, now: Now) -> String {
        store::seal((), &encode(&self.roster.stored(now.unix_ms)))
    }

    /// The broker's version, limits and counters.
    pub fn broker_status(&self) -> BrokerStatus {
        let parts = (&self.conns, &self.roster, &self.asks, &self.messages);
        inspect::status((&self.config, self.now.instant.duration_since(self.started)), parts)
    }

    /// The next thing to do.
    pub fn poll_event(&mut self) -> Option<Event> {
        let job = self.disk.poll_job().map(|(id, job)| Event::Disk(id, job));
        job.or_else(|| self.conns.poll_event()).or_else(|| self.events.pop_front())
    }

    /// The earliest deadline. An idle broker has none.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let grace = self.notices.next_deadline().map(|(due, _)| due);
        [self.asks.poll_timeout(), self.conns.poll_timeout(), grace, self.idle_at]
            .into_iter()
            .flatten()
            .min()
    }

    /// Does what is due.
    pub fn handle_timeout(&mut self, now: Now) {
        self.now = now;
        if self.poll_timeout().is_some_and(|due| now.instant >= due) {
            self.asks.handle_timeout(now.instant);
            self.settle();
            while let Some((_, left)) =
                self.notices.next_deadline().filter(|it| now.instant >= it.0)
            {
                self.asks.disconnect(now.instant, left, |_| false);
                self.pass_on_events();
                self.notices.end_grace(left);
            }
            self.conns.handle_timeout(now.instant);
            self.settle();
            self.events
                .extend(self.idle_at.take_if(|due| now.instant >= *due).map(|_| Event::Idle));
        }
        // It rides on other work, so that an idle broker never wakes.
        if now.instant >= self.next_sweep {
            self.next_sweep = now.instant + Duration::from_secs(60);
            self.messages.sweep(context!(self));
            self.forget_the_longest_gone();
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
        self.disk.done(job);
        self.step(now, |router| router.resume(job, result));
    }
}

/// One frame.
impl Router {
    fn dispatch(&mut self, conn: ConnId, bytes: &[u8]) -> Result<(), CloseReason> {
        let (now, frame) = (self.now.instant, Object::from_bytes(bytes)?);
        let kind = field::<Text>(&frame, "type")?.decode();
        let by = self.conns.session(conn).and_then(|session| self.roster.connected(session));
        if self.config.pi {
            let receipt = by.zip(frame.get("receipt")).filter(|_| kind == "message_receipt");
            let free = receipt.is_some_and(|(by, it)| self.messages.is_receipt_due(by.id, it));
            if !free && !self.conns.is_within_rate(now, conn) {
                return Err(CloseReason::Limit("Intercom broker rate limit exceeded".into()));
            }
        }
        let before = self.disk.latest();
        match (&*kind, by) {
            // Whatever is wrong with a `send` costs only that send.
            ("send", Some(by)) => {
                match self.messages.send(context!(self), by, &frame) {
                    Outcome::Judged(verdict) => self.answer(conn, before, Some(verdict)),
                    Outcome::Saving(job, mail) => self.wait_for(conn, job, After::Mail(mail)),
                }
                return Ok(());
            }
            _ if frame.nests_deeper_than(limits::NESTING) => {
                return Err(CloseReason::Limit(limits::too_deep()));
            }
            ("register", None) => self.conns.set_dialect(conn, Dialect::of(&frame)),
            _ => {}
        }
        if let Ok(id) = field::<Text>(&frame, "requestId") {
            check_id("requestId", id.escaped()).map_err(CloseReason::Limit)?;
        }
        let (request, by) = match (ClientFrame::decode(&frame)?, by) {
            (ClientFrame::Health { request_id }, _) => {
                let answer =
                    BrokerFrame::HealthOk { request_id, protocol: "pi-intercom", version: 1 };
                self.conns.send(conn, &answer.encode());
                return Ok(());
            }
            (ClientFrame::Register(register), None) => {
                let (now_ms, dialect) = (self.now.unix_ms, Dialect::of(&frame));
                let registration = Registration::new(now_ms, register, dialect, &mut self.uuids)?;
                self.register(conn, registration);
                return Ok(());
            }
            (request, Some(by)) if by.who.is_ours() || !request.is_addition() => (request, by),
            _ => return Err(Malformed("type").into()),
        };
        let (me, scope) = (by.id, &by.who.scope);
        match request {
            ClientFrame::Unregister => {
                self.conns.enter(now, conn, Phase::Unregistered);
                self.leave(me, Leaving::Unregistered);
            }
            ClientFrame::Presence { .. } => self.presence(me, &frame)?,
            ClientFrame::CancelAsk { message_id } => {
                self.asks.withdraw(now, &Key::new(me, &message_id));
                self.answer(conn, before, None);
            }
            ClientFrame::CancelMessage { message_id } => {
                let answer = self.messages.cancel(context!(self), by, &message_id);
                self.answer(conn, before, Some(answer));
            }
            ClientFrame::MessageReceipt { receipt } => {
                let Receipt { message_id, .. } = decode(receipt)?;
                self.messages.receipt(context!(self), by, &message_id, receipt);
            }
            ClientFrame::ReleaseAsk { message_id } => {
                self.asks.release(now, &Key::new(me, &message_id))
            }
            ClientFrame::DeclareWait(wait) => self.declare(me, wait)?,
            ClientFrame::EndWait { wait_id } => self.asks.end_wait(now, &Key::new(me, &wait_id)),
            ClientFrame::MailAck { mail_id } => self.messages.discard(context!(self), me, mail_id),
            ClientFrame::Read { bytes } => {
                self.conns.credit(conn, bytes);
                self.messages.flush(context!(self), me);
            }
            ClientFrame::List { request_id } => {
                self.conns.send(conn, &inspect::list(&self.roster, scope, request_id));
            }
            ClientFrame::Graph { request_id } => {
                let pages = inspect::graph(now, (&self.roster, &self.asks), scope, request_id);
                pages.iter().for_each(|page| self.conns.send(conn, page));
            }
            ClientFrame::Status { request_id } => {
                let status = self.broker_status();
                self.conns.send(conn, &BrokerFrame::Status { request_id, status }.encode());
            }
            ClientFrame::Other => {
                let commit =
                    self.bus.handle(self.now.unix_ms, by.into(), &frame, &mut self.uuids)?;
                if let Some((job, commit)) = commit {
                    let job = self.disk.start(job);
                    self.wait_for(conn, job, After::Commit(commit));
                }
            }
            ClientFrame::Health { .. } | ClientFrame::Register(_) | ClientFrame::Send(_) => {
                return Err(Malformed("type").into());
            }
        }
        Ok(())
    }

    fn declare(&mut self, me: SessionId, wait: DeclareWait) -> Result<(), CloseReason> {
        let DeclareWait { wait_id, to, from, exact } = wait;
        check_id("waitId", &wait_id).map_err(CloseReason::Limit)?;
        let name = to.as_ref().xor(from.as_ref()).ok_or(Malformed("to or from"))?;
        let Some(by) = self.roster.connected(me) else { return Ok(()) };
        let found = match exact {
            true => self.roster.resolve_exactly(&by.who.scope, name, None),
            false => self.roster.resolve(self.now.unix_ms, by.who, name),
        };
        let declared = found.and_then(|(other, _)| {
            let other = self.roster.connected(other).ok_or_else(disconnected)?;
            let edge = if to.is_some() { (me, other.id) } else { (other.id, me) };
            self.asks.declare((self.now.instant, &self.roster), Key::new(me, &wait_id), edge)?;
            Ok(other.who)
        });
        let answer = match &declared {
            Ok(other) => BrokerFrame::WaitDeclared { wait_id, peer: (&other.peer()).into() },
            Err(refusal) => BrokerFrame::verdict(&wait_id, Err(refusal.clone())),
        };
        self.conns.send(by.conn, &answer.encode());
        // A nameless one-shot client takes the name of the session that it works for.
        let nameless = from.is_some() && by.who.one_shot && by.who.name.is_none();
        if let Some(name) = declared.ok().and_then(|it| it.name.as_deref()).filter(|_| nameless) {
            self.roster.set_profile(me, by.profile.renamed(name, self.now.unix_ms)?);
        }
        Ok(())
    }

    /// Answers once the files that have changed since the job `before` are as the answer implies.
    fn answer(&mut self, conn: ConnId, before: JobId, frame: Option<String>) {
        self.pass_on_events();
        match self.disk.latest() {
            job if job != before => self.wait_for(conn, job, After::Answer(frame)),
            _ => frame.iter().for_each(|frame| self.conns.send(conn, frame)),
        }
    }

    /// Handles nothing more from `conn` until `job` is done.
    fn wait_for(&mut self, conn: ConnId, job: JobId, after: After) {
        self.waiting.insert(job, (conn, after));
        self.conns.set_waits_for_disk(conn, true);
    }

    fn resume(&mut self, job: JobId, result: Result<Option<String>, String>) {
        let Some((conn, after)) = self.waiting.remove(&job) else { return };
        let before = self.disk.latest();
        self.conns.set_waits_for_disk(conn, false);
        match after {
            After::Answer(frame) => self.answer(conn, before, frame),
            After::Register(mut registration) if self.conns.is_open(conn) => {
                let folder = &mut registration.identity.folder;
                result.into_iter().flatten().for_each(|real| *folder = real);
                self.join(conn, *registration);
            }
            After::Register(_) => {}
            After::Mail(mail) => {
                let verdict = self.messages.saved(context!(self), mail, result.map(drop));
                self.answer(conn, before, verdict);
            }
            After::Commit(commit) => self.bus.committed(conn, &commit, result.map(drop)),
        }
        self.conns.attend(conn);
    }
}

/// Sessions that come, change and go.
impl Router {
    fn register(&mut self, conn: ConnId, registration: Registration) {
        let Identity { one_shot, folder, .. } = &registration.identity;
        let Some(job) = (!one_shot).then(|| self.disk.resolve(folder)).flatten() else {
            return self.join(conn, registration);
        };
        self.conns.enter(self.now.instant, conn, Phase::Registering(job));
        self.wait_for(conn, job, After::Register(Box::new(registration)));
    }

    fn join(&mut self, conn: ConnId, mut registration: Registration) {
        let (now, extensions) = (self.now.instant, core::mem::take(&mut registration.extensions));
        if let Err(reason) = self.roster.check_room(&registration.identity, &registration.profile) {
            return self.conns.close_for(now, conn, &CloseReason::Limit(reason));
        }
        let me = self.roster.find(&registration.identity).unwrap_or_else(|| self.asks.join());
        if let Some(replaced) = self.roster.connected(me) {
            self.conns.close_for(now, replaced.conn, &CloseReason::Replaced);
            self.messages.disconnect(me);
            self.asks.disconnect(now, me, |_| true);
            self.pass_on_events();
        }
        let former_namesakes = self.roster.namesakes(me);
        self.roster.connect(self.now, me, conn, registration);
        self.conns.enter(now, conn, Phase::Registered(me));
        self.notices.end_grace(me);
        self.idle_at = None;

        let Some(session) = self.roster.connected(me) else { return };
        let features = &["extension-bus-v1", "exact-send-v1", FEATURE];
        let session_id = session.who.id.clone();
        self.conns.send(conn, &BrokerFrame::Registered { session_id, features }.encode());
        let news = encode(&PiFrame::SessionJoined { session: session.profile });
        self.roster.watchers(session).for_each(|watcher| self.conns.notify(watcher, &news));
        self.bus.join(session.into(), &extensions, &mut self.uuids);
        self.collect_mail(me, former_namesakes);
    }

    fn presence(&mut self, me: SessionId, frame: &Object) -> Result<(), Malformed> {
        let Some(by) = self.roster.connected(me) else { return Ok(()) };
        let (profile, changed) = by.profile.updated(frame, self.now.unix_ms)?;
        if let Err(reason) = self.roster.check_room(by.who, &profile) {
            self.conns.send(by.conn, &BrokerFrame::error(reason).encode());
            return Ok(());
        }
        let news = encode(&PiFrame::PresenceUpdate { session: &profile });
        let (watchers, before) = (Vec::from_iter(self.roster.watchers(by)), by.who.clone());
        let former_namesakes =
            (before.clone().named_as(&profile) != before).then(|| self.roster.namesakes(me));
        self.roster.set_profile(me, profile);
        if let Some(former_namesakes) = former_namesakes {
            self.collect_mail(me, former_namesakes);
        }
        if self.roster.is_news(self.now.instant, me, changed) {
            watchers.into_iter().for_each(|watcher| self.conns.offer(watcher, &news));
        }
        Ok(())
    }

    /// Gives a session that has come, or changed its name, the mail that is now its own. It may
    /// also have left one of its former namesakes as the successor of the others.
    fn collect_mail(&mut self, me: SessionId, former_namesakes: Vec<SessionId>) {
        self.messages
            .forward(context!(self), [former_namesakes, self.roster.namesakes(me)].concat());
        self.messages.flush(context!(self), me);
    }

    fn leave(&mut self, me: SessionId, how: Leaving) {
        let (now, Some(session)) = (self.now.instant, self.roster.connected(me)) else { return };
        self.bus.join(session.into(), &[], &mut self.uuids);
        self.bus.frames().for_each(|(conn, frame)| self.conns.notify(conn, &frame));
        let news = encode(&PiFrame::SessionLeft { session_id: &session.who.id });
        self.roster.watchers(session).for_each(|watcher| self.conns.notify(watcher, &news));
        let one_shot = session.who.one_shot;
        let Some(profile) = self.roster.disconnect(self.now.unix_ms, me) else { return };
        self.messages.disconnect(me);
        self.idle_at =
            self.config.idle_exit.filter(|_| self.roster.counts().0 == 0).map(|it| now + it);

        // A stock asker waits on for a session that may return.
        let (may_return, mut spared) = (how == Leaving::Dropped && !one_shot, false);
        self.notices.begin_grace(now, me, profile);
        self.asks.disconnect(now, me, |wait| {
            let stock = self.roster.identity(wait.from()).is_some_and(|asker| !asker.is_ours());
            let spare = may_return && stock && wait.deadline().is_some();
            spared |= spare;
            spare
        });
        self.pass_on_events();
        if !spared {
            self.notices.end_grace(me);
        }
        self.messages
            .forward(context!(self), [self.roster.namesakes(me), Vec::from([me])].concat());
        if one_shot {
            self.forget(me);
        }
        self.forget_the_longest_gone();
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
            absent.take_while(|&(count, it)| count < excess || is_expired(self.now.unix_ms, it.0));
        Vec::from_iter(old).into_iter().for_each(|(_, (_, id))| self.forget(id));
    }

    /// The one way in which an absent session is forgotten, so that no part can keep it.
    fn forget(&mut self, id: SessionId) {
        if !self.is_needed(id) {
            self.asks.forget(self.now.instant, id);
            self.pass_on_events();
            self.roster.forget(id);
        }
    }

    fn is_needed(&self, absent: SessionId) -> bool {
        self.notices.is_in_grace(absent) || self.messages.mail().has_mail(absent)
    }
}

/// What the parts report.
impl Router {
    /// One input: what is due comes first, and what follows from the input comes last.
    fn step<T>(&mut self, now: Now, input: impl FnOnce(&mut Self) -> T) -> T {
        self.handle_timeout(now);
        let result = input(self);
        self.settle();
        result
    }

    fn settle(&mut self) {
        loop {
            self.pass_on_events();
            match self.conns.poll_change(self.now.instant) {
                Some(Change::Lost(session)) => self.leave(session, Leaving::Dropped),
                // A hung file system must not keep a session out.
                Some(Change::Overdue(lookup)) => self.resume(lookup, Ok(None)),
                None => return,
            }
        }
    }

    fn pass_on_events(&mut self) {
        while let Some(event) = self.asks.poll_event(self.now.instant) {
            if let Some((conn, frame)) = self.pass_on(event) {
                self.conns.notify(conn, &frame);
            }
        }
        self.bus.frames().for_each(|(conn, frame)| self.conns.notify(conn, &frame));
    }

    /// Returns the frame that tells of an event, if someone is there to hear it.
    fn pass_on(&mut self, event: AskEvent) -> Option<(ConnId, String)> {
        let roster = &self.roster;
        let ended = |ask: &Key, reason, peer| BrokerFrame::AskEnded {
            message_id: ask.id.to_string(),
            reason,
            peer,
        };
        let (hearer, frame) = match event {
            AskEvent::Refused(cycle) => {
                self.events.push_back(Event::Note(Note::Deadlock(cycle)));
                return None;
            }
            AskEvent::Closed { ask, file } => {
                self.messages.ask_closed(self.now.instant, &ask);
                self.disk.start(Job::RemoveHint { path: file? });
                return None;
            }
            // A stock asker has its own timer.
            AskEvent::TimedOut { ask, target } => {
                let note = Note::Expired(roster.peer(ask.session)?, roster.peer(target)?);
                self.events.push_back(Event::Note(note));
                (ask.session, ended(&ask, AskEnding::TimedOut, None))
            }
            AskEvent::TargetLeft { ask, target } => {
                let (asker, peer) = (roster.connected(ask.session)?, roster.peer(target)?);
                if !asker.who.is_ours() {
                    let notice = self.notices.notice(
                        self.now.unix_ms,
                        (target, &peer),
                        &ask.id,
                        &mut self.uuids,
                    );
                    return Some((asker.conn, notice?));
                }
                (ask.session, ended(&ask, AskEnding::TargetLeft, Some((&peer).into())))
            }
            AskEvent::Withdrawn { ask, target } => {
                let from_id = roster.identity(ask.session)?.id.clone();
                (target, BrokerFrame::AskWithdrawn { from_id, message_id: ask.id.to_string() })
            }
            AskEvent::WaitEnded { wait, other } => {
                let peer = (&roster.peer(other)?).into();
                (wait.session, BrokerFrame::WaitEnded { wait_id: wait.id.to_string(), peer })
            }
        };
        let hearer = roster.connected(hearer).filter(|hearer| hearer.who.is_ours())?;
        Some((hearer.conn, frame.encode()))
    }
}
