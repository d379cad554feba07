//! The router: it gives each input to the part that owns it, and passes on what that part reports.

use unwedge_core::BrokerStatus;

use super::asks::{AskEvent, Asks, Leaving};
use super::connections::{Change, CloseReason, Connections, Pause, Phase};
use super::context::Context;
use super::history::History;
use super::key::Key;
use super::leases::{self, StoredSlot};
use super::mail::{self, StoredMail};
use super::mailer::Mailer;
use super::marker::Marker;
use super::messages::{self, Messages, Routed, Saving, Turn};
use super::registration::Registration;
use super::roster::{Roster, Stored};
use super::waiting::Waiting;
use super::{Config, Event, Need, views};
use crate::frame::{
    BeginTask, BrokerFrame, Checked, ClientFrame, DeclareWait, Decoder, Dialect, Malformed,
    OUR_FEATURES, Object, STOCK_FEATURES, Text, encode, field,
};
use crate::limits::{self, check_id, is_expired};
use crate::pi::{self, Bus, Commit, PiFrame};
use crate::prelude::*;
use crate::session::{Connected, Identity, Uuids};
use crate::store::{self, Disk, Done, Job, JobId, JobResult, RecordError};
use crate::{ConnId, Now};

/// What follows a job that a connection waits for.
#[derive(Clone, Debug)]
enum After {
    /// This answer, if there is one.
    Answer(Option<String>),
    /// Its folder is resolved.
    Register(Box<Registration>),
    /// It is known whether the process lives that has its id, on this connection.
    Probe(Box<Registration>, ConnId),
    /// This new session's first mail has been read, or another's.
    FirstMail(SessionId),
    Mail(Box<Saving>),
    Commit(Commit),
}

/// What has become of a frame.
#[derive(PartialEq)]
enum Handled {
    Now,
    /// It stays in its connection's input, until all that the connection waits for is done.
    Later,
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
    waiting: Waiting<After>,
    /// The look-ups of folders that are under way.
    lookups: BTreeSet<JobId>,
    conns: Connections,
    roster: Roster,
    asks: Asks,
    marker: Marker,
    messages: Messages,
    mailer: Mailer,
    history: History,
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
            history: &mut $router.history,
        }
    };
}

/// What the driver calls.
impl Router {
    /// A broker with no connections and nothing stored.
    pub fn new(now: Now, config: Config) -> Self {
        let (started, idle_at) = (now.instant, config.idle_exit.map(|span| now.instant + span));
        let (uuids, bus, new) = (Uuids(config.seed), Bus::new(config.seed), Self::default());
        Self { config, now, started, idle_at, uuids, mailer: Mailer::new(now.unix_ms), bus, ..new }
    }

    /// Takes back the list of sessions. Call it before restoring mail.
    pub fn restore_absent(&mut self, contents: &[u8]) -> Result<(), RecordError> {
        let Stored { sessions } = store::read(contents)?;
        sessions.iter().for_each(|it| _ = self.remember(&it.session, it.left_at));
        Ok(())
    }

    /// Takes back the file `name` of the mail folder, unless it has that mail already.
    pub fn restore_mail(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        let (body, number) = (StoredMail::read(contents)?, mail::number(name)?);
        if self.mailer.boxes().get(number).is_some() {
            return Ok(());
        }
        let parties = [&body.sender, &body.to].map(|who| self.remember(who, body.queued_at));
        let restored = self.mailer.restore(context!(self), number, parties, body);
        for id in parties {
            self.forget_if_passing(id);
        }
        Ok(restored?)
    }

    /// Takes back the counts of attempts. Call it after restoring mail.
    pub fn restore_attempts(&mut self, contents: &[u8]) -> Result<(), RecordError> {
        self.mailer.restore_attempts(context!(self), contents)
    }

    /// Takes back the file `name` of the slots folder. Call it before restoring the marker.
    pub fn restore_slot(
        &mut self,
        now: Now,
        name: &str,
        contents: &[u8],
    ) -> Result<(), RecordError> {
        let remove_record = Job::RemoveHint { path: leases::path(name) };
        let slot: StoredSlot = match store::read(contents) {
            Ok(slot) => slot,
            Err(error) => {
                self.disk.start(remove_record);
                return Err(error);
            }
        };
        let holder = self.remember(&slot.holder, now.unix_ms);
        let is_kept = self.asks.restore_slot(now.instant, holder, name, &slot);
        self.forget_if_passing(holder);
        if !is_kept {
            self.disk.start(remove_record);
        }
        Ok(())
    }

    /// Notes that slots were held when the last broker ended. Their holders' time starts `now`.
    pub fn restore_marker(&mut self, now: Now) {
        self.marker = Marker::found();
        self.asks.await_reclaims(now.instant);
    }

    /// Writes the marker of held slots again, if it should be there.
    pub fn renew_marker(&mut self) {
        self.marker.renew(&mut self.disk);
    }

    /// Passes on mail that was restored while sessions were connected.
    pub fn handle_restored(&mut self, now: Now) {
        self.step(now, |router| {
            for owner in Vec::from_iter(router.mailer.boxes().owners()) {
                router.mailer.collect(context!(router), owner, Vec::new());
            }
        });
    }

    /// Tells the senders of the mail whose file, by its name, has been deleted under the broker.
    pub fn check_mail_files(&mut self, now: Now, is_missing: impl Fn(&str) -> bool) {
        self.step(now, |router| router.mailer.check_files(context!(router), is_missing));
    }

    /// The names of the files of its mail.
    pub fn mail_files(&self) -> Vec<String> {
        self.mailer.boxes().numbers().map(mail::file_name).collect()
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
        let counters =
            self.asks.counters(self.now.instant).chain(self.mailer.counters()).chain(own);
        let counters = counters.chain(self.history.counters());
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

    /// The earliest deadline. An idle broker has none, unless it has mail that may expire.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let sweep = (self.mailer.boxes().total().count > 0).then_some(self.next_sweep);
        let parts =
            [self.asks.poll_timeout(), self.conns.poll_timeout(), self.messages.poll_timeout()];
        parts.into_iter().chain([sweep, self.idle_at]).flatten().min()
    }

    /// Whether it has no session, and is to exit unless one comes.
    pub fn is_idle(&self) -> bool {
        self.idle_at.is_some()
    }

    /// Does what is due.
    pub fn handle_timeout(&mut self, now: Now) {
        self.now = now;
        self.asks.handle_timeout(now, &self.roster);
        self.conns.handle_timeout(now.instant);
        self.messages.handle_timeout(context!(self));
        // It rides on other work, so that an idle broker with no mail never wakes.
        if now.instant >= self.next_sweep {
            self.next_sweep = now.instant + Duration::from_secs(60);
            self.mailer.sweep(context!(self));
            self.history.prune(now.instant);
            self.pass_on_events();
            self.forget_the_longest_gone();
        }
        self.settle();
        if self.idle_at.take_if(|due| now.instant >= *due).is_some() {
            self.events.push_back(Event::Idle);
        }
    }

    /// Takes a new connection from one of the broker's owner's processes, with its id if known.
    pub fn accept(&mut self, now: Now, peer: Option<u32>) -> ConnId {
        self.step(now, |router| router.conns.accept(now.instant, peer))
    }

    /// What to do with a connection after writing its output.
    pub fn need(&self, conn: ConnId) -> Need {
        self.conns.need(conn)
    }

    /// The bytes to write to a connection next.
    pub fn output(&self, conn: ConnId) -> &[u8] {
        self.conns.output(conn)
    }

    /// Notes that the first `count` bytes of [`Self::output`] were written.
    pub fn handle_written(&mut self, now: Now, conn: ConnId, count: usize) {
        let session = self.conns.handle_written(conn, count);
        if let Some(owner) = session.filter(|&owner| self.mailer.boxes().has_mail(owner)) {
            self.step(now, |router| router.mailer.handle_written(context!(router), owner));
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
                if !router.conns.may_go_on(conn) || router.next_frame(conn, &mut input).is_none() {
                    break;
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

    /// Takes the result of a job.
    pub fn handle_done(&mut self, now: Now, job: JobId, result: JobResult) {
        self.lookups.remove(&job);
        self.step(now, |router| {
            if let Some((grants, why)) = router.marker.handle_done(job, &result) {
                let why = format!("The broker cannot note on its disk that a slot is held: {why}");
                let Self { asks, roster, .. } = router;
                grants.into_iter().for_each(|it| asks.revoke(now.instant, roster, it, &why));
            }
            router.asks.handle_done(now.instant, &router.roster, job, &result);
            let result = router.mailer.handle_done(context!(router), job, result);
            router.resume(job, &result);
        });
    }

    /// Takes bytes that were read as the broker stops. Only acknowledgements and attempts still count.
    pub fn handle_last_input(&mut self, conn: ConnId, bytes: &[u8]) {
        let session = self.conns.session(conn).and_then(|session| self.roster.connected(session));
        let Some(me) = session.filter(|it| it.who.is_ours()).map(|it| it.id) else { return };
        let Some(mut input) = self.conns.begin_turn(self.now.instant, conn, bytes) else { return };
        while let Ok(Some(frame)) = input.next_frame() {
            match Object::from_bytes(frame).and_then(|frame| ClientFrame::decode(&frame)) {
                Ok(ClientFrame::MailAck { mail_id }) => {
                    self.mailer.acknowledge(context!(self), me, mail_id)
                }
                Ok(ClientFrame::MailAttempts { mail_id, attempts }) => {
                    self.mailer.count_attempts(context!(self), me, mail_id, attempts);
                }
                _ => {}
            }
        }
        self.conns.end_turn(conn, input);
    }

    /// Saves the counts of attempts. Give it no more input after this.
    pub fn stop(&mut self, now: Now) {
        self.step(now, |router| {
            router.asks.stop(now.instant, &router.roster);
            router.mailer.stop(context!(router));
        });
    }
}

/// One frame.
impl Router {
    /// Handles a connection's next frame, if there is a whole one.
    fn next_frame(&mut self, conn: ConnId, input: &mut Decoder) -> Option<()> {
        let (length, handled) = match input.next_frame().transpose()? {
            Ok(frame) => (Some(frame.len()), self.dispatch(conn, frame)),
            Err(too_long) => (None, Err(CloseReason::Limit(too_long.to_string()))),
        };
        match handled {
            Ok(Handled::Now) => {}
            // Its earlier frames get their verdicts first.
            Err(reason) if !self.waiting.is_waiting(conn) => {
                self.conns.close_for(self.now.instant, conn, &reason);
            }
            Ok(Handled::Later) | Err(_) => {
                length.into_iter().for_each(|length| input.put_back(length));
                self.conns.defer(conn);
            }
        }
        Some(())
    }

    fn dispatch(&mut self, conn: ConnId, bytes: &[u8]) -> Result<Handled, CloseReason> {
        let frame = Object::from_bytes(bytes)?;
        let kind = field::<Text>(&frame, "type")?.decode();
        let by = self.conns.session(conn).and_then(|session| self.roster.connected(session));
        let turn = if self.waiting.is_waiting(conn) { Turn::BehindMail } else { Turn::First };
        if self.config.pi {
            let receipt = by.zip(frame.get("receipt")).filter(|_| kind == "message_receipt");
            let free =
                receipt.is_some_and(|(by, it)| Messages::is_receipt_due(&self.history, by.id, it));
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
        let before = self.disk.latest();
        match (&*kind, by) {
            ("send", Some(by)) => {
                match self.messages.send(context!(self), &mut self.mailer, (by, turn), &frame) {
                    Routed::Verdict(verdict) => self.answer(conn, before, Some(verdict)),
                    Routed::Unconfirmed => self.answer(conn, before, None),
                    Routed::Saving(job, mail) => {
                        self.waiting.push_back(conn, job, After::Mail(mail));
                        self.conns.pause(conn, Pause::Reads);
                    }
                    Routed::Later(job) => {
                        job.inspect(|&job| self.wait_for(conn, job, After::Answer(None)));
                        return Ok(Handled::Later);
                    }
                }
            }
            _ if turn == Turn::BehindMail => return Ok(Handled::Later),
            ("register", None) => self.register(conn, &frame)?,
            ("health", _) => {
                let request_id = field(&frame, "requestId")?;
                let ok = BrokerFrame::HealthOk { request_id, protocol: "pi-intercom", version: 1 };
                self.conns.send(conn, &ok.encode());
            }
            (_, by) => self.request(by.ok_or(Malformed("type"))?.id, &frame)?,
        }
        Ok(Handled::Now)
    }

    /// Any other frame from a session.
    fn request(&mut self, me: SessionId, frame: &Object) -> Result<(), CloseReason> {
        let Some(by) = self.roster.connected(me) else { return Ok(()) };
        let (now, conn, before) = (self.now.instant, by.conn, self.disk.latest());
        let key = |id: String| Key::new(me, &id);
        let request = ClientFrame::decode(frame)?;
        if request.is_addition() && !by.who.is_ours() {
            return Err(Malformed("type").into());
        }
        request
            .new_wait_id()
            .map_or(Ok(()), |id| check_id("waitId", id))
            .map_err(CloseReason::Limit)?;
        match request {
            ClientFrame::Register(_) | ClientFrame::Send(_) | ClientFrame::Health { .. } => {
                Err(Malformed("type"))?
            }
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
                let answer = Messages::cancel(context!(self), &mut self.mailer, by, &message_id);
                self.answer(conn, before, Some(answer));
            }
            ClientFrame::MessageReceipt { receipt } => {
                self.messages.receipt(context!(self), by, receipt)?
            }
            ClientFrame::ReleaseAsk { message_id } => self.asks.release(now, &key(message_id)),
            ClientFrame::BlockAsk { wait_id, message_id } => {
                let target = self.asks.block(now, &self.roster, &key(message_id));
                self.conns.send(conn, &declared(wait_id, &target));
            }
            ClientFrame::DeclareWait(wait) => self.declare(me, &wait)?,
            ClientFrame::DeclareAny(wait) => {
                let answer = match self.asks.declare_any(self.now, &self.roster, by, &wait) {
                    Ok(peers) => BrokerFrame::AnyDeclared { wait_id: wait.wait_id, peers },
                    Err(refusal) => BrokerFrame::verdict(&wait.wait_id, Err(refusal)),
                };
                self.conns.send(conn, &answer.encode());
            }
            ClientFrame::Acquire(claim) => {
                if let Err(refusal) = self.asks.acquire(self.now, &self.roster, by, &claim) {
                    self.conns
                        .send(conn, &BrokerFrame::verdict(&claim.wait_id, Err(refusal)).encode());
                }
            }
            ClientFrame::Claims { lease, wait_ids } => self.asks.note_claims(me, lease, &wait_ids),
            ClientFrame::BeginTask(task) => self.begin_task(me, task)?,
            ClientFrame::BeginCall { wait_id, call } => {
                let call = Some(call);
                self.begin_task(me, BeginTask { wait_id, task: None, background: false, call })?;
            }
            ClientFrame::EndWait { wait_id } => {
                self.asks.end_wait(now, &key(wait_id));
                self.answer(conn, before, None);
            }
            ClientFrame::MailAck { mail_id } => {
                self.mailer.acknowledge(context!(self), me, mail_id)
            }
            ClientFrame::MailAttempts { mail_id, attempts } => {
                self.mailer.count_attempts(context!(self), me, mail_id, attempts);
            }
            ClientFrame::MailReject { mail_id } => self.mailer.reject(context!(self), me, mail_id),
            ClientFrame::Read { bytes } => {
                self.conns.credit(conn, bytes);
                self.mailer.flush(context!(self), me);
            }
            ClientFrame::List { request_id } => views::list(context!(self), by, request_id),
            ClientFrame::Graph { request_id } => views::graph(context!(self), by, request_id),
            ClientFrame::Status { request_id } => {
                let status = self.broker_status();
                self.conns.send(conn, &BrokerFrame::Status { request_id, status }.encode());
            }
            ClientFrame::Other => {
                if let Some((job, commit)) = self.bus.handle(self.now.unix_ms, by, frame)? {
                    let job = self.disk.start(job);
                    self.wait_for(conn, job, After::Commit(commit));
                }
            }
        }
        Ok(())
    }

    fn begin_task(&mut self, me: SessionId, task: BeginTask) -> Result<(), CloseReason> {
        check_id("call", task.call.as_deref().unwrap_or_default()).map_err(CloseReason::Limit)?;
        let Some(by) = self.roster.connected(me) else { return Ok(()) };
        let wait_id = task.wait_id.clone();
        if let Err(refusal) = self.asks.begin_task(self.now, &self.roster, by, task) {
            self.conns.send(by.conn, &BrokerFrame::verdict(&wait_id, Err(refusal)).encode());
        }
        Ok(())
    }

    fn declare(&mut self, me: SessionId, wait: &DeclareWait) -> Result<(), CloseReason> {
        if [&wait.to, &wait.from, &wait.call].into_iter().flatten().count() != 1 {
            return Err(Malformed("to, from or call").into());
        }
        let Some(by) = self.roster.connected(me) else { return Ok(()) };
        let other = self.asks.declare(self.now, &self.roster, by, wait);
        self.conns.send(by.conn, &declared(wait.wait_id.clone(), &other));
        // A nameless one-shot client takes the name of the session that it works for.
        let nameless = wait.to.is_none() && by.who.one_shot && by.who.name.is_none();
        if let Some(name) = other.iter().find_map(Peer::name).filter(|_| nameless) {
            self.roster.set_profile(me, by.profile.renamed(name)?);
        }
        Ok(())
    }

    /// Answers once the files that have changed since the job `before` are as the answer implies.
    fn answer(&mut self, conn: ConnId, before: JobId, frame: Option<String>) {
        self.pass_on_events();
        match self.disk.latest() == before {
            true => frame.iter().for_each(|frame| self.conns.send(conn, frame)),
            false => self.wait_for(conn, self.disk.latest(), After::Answer(frame)),
        }
    }

    /// Handles nothing more from `conn`, and gives it no later verdict, until `job` is done.
    fn wait_for(&mut self, conn: ConnId, job: JobId, after: After) {
        self.waiting.push_front(conn, job, after);
        self.conns.pause(conn, Pause::Frames);
    }

    fn resume(&mut self, job: JobId, result: &JobResult) {
        for conn in self.waiting.finish(job, result) {
            while let Some((after, result)) = self.waiting.pop(conn) {
                self.go_on(conn, after, result);
            }
            if !self.waiting.is_waiting(conn) {
                self.conns.resume(conn);
            }
            self.conns.attend(conn);
        }
    }

    fn go_on(&mut self, conn: ConnId, after: After, result: JobResult) {
        let before = self.disk.latest();
        match after {
            After::Answer(frame) => self.answer(conn, before, frame),
            After::Register(mut registration) => {
                if let Ok(Done::Folder(real)) = result {
                    registration.identity.folder = real;
                }
                self.admit(conn, registration);
            }
            After::Probe(registration, probed) => {
                match Self::holder(&self.roster, &self.config, &registration) {
                    Some((holder, _)) if holder.conn != probed => self.admit(conn, registration),
                    Some((holder, _)) if result == Ok(Done::Alive) => {
                        pi::held(holder.profile).inspect(|refusal| self.conns.send(conn, refusal));
                        self.conns.close_for(self.now.instant, conn, &CloseReason::Held);
                    }
                    _ => self.join(conn, *registration),
                }
            }
            After::FirstMail(session) => self.wait_for_mail(conn, session),
            After::Mail(mail) => {
                let owner = mail.owner;
                let verdict =
                    self.messages.saved(context!(self), &mut self.mailer, *mail, result.err());
                self.answer(conn, before, verdict);
                self.forget_if_passing(owner);
            }
            After::Commit(commit) => self.bus.committed(conn, &commit, result.map(drop)),
        }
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
                Change::Overdue(lookup) => self.resume(lookup, &Ok(Done::Nothing)),
            }
            self.pass_on_events();
        }
    }

    fn pass_on_events(&mut self) {
        self.bus.frames().for_each(|(conn, frame)| self.conns.notify(conn, &frame));
        self.asks.check_kept_slots(self.now.instant, &mut self.disk);
        self.asks.take_endings(self.now, &self.roster);
        let mut former_holders = Vec::new();
        while let Some(event) = self.next_ask_event() {
            match event {
                AskEvent::Granted(claim) => self.marker.add_grant(&mut self.disk, claim),
                AskEvent::ClaimEnded(claim) => self.asks.forget_lease(&mut self.disk, claim),
                AskEvent::SlotFreed(holder) => former_holders.push(holder),
                AskEvent::Tell(conn, frame) => self.conns.notify(conn, &frame),
                AskEvent::Note(note) => self.events.push_back(Event::Note(note)),
                AskEvent::Cancel(target, ask, from) => {
                    let frame = messages::control(self.now.unix_ms, &from, &ask, None);
                    self.roster.connected(target).inspect(|it| self.conns.notify(it.conn, &frame));
                }
                AskEvent::Closed(ask, file) => {
                    self.history.finish(self.now.instant, &ask);
                    file.map(|path| self.disk.start(Job::RemoveHint { path }));
                }
            }
        }
        for holder in former_holders {
            self.forget_if_passing(holder);
        }
        if !self.asks.has_holders() {
            self.marker.clear(&mut self.disk);
        }
        while let Some(note) = self.mailer.report_loss(context!(self)) {
            self.events.push_back(Event::Note(note));
        }
    }

    /// Grants come last, so that a slot's old record is deleted before its new one is written.
    fn next_ask_event(&mut self) -> Option<AskEvent> {
        loop {
            if let Some(event) = self.asks.poll_event() {
                return Some(event);
            }
            let claim = self.marker.poll_grant()?;
            self.asks.announce_grant(&self.roster, &mut self.disk, claim);
        }
    }
}

/// The frame that answers a new edge, to or from the `other` session.
fn declared(wait_id: String, other: &Checked<Peer>) -> String {
    match other {
        Ok(peer) => BrokerFrame::WaitDeclared { wait_id, peer: peer.into() }.encode(),
        Err(refusal) => BrokerFrame::verdict(&wait_id, Err(refusal.clone())).encode(),
    }
}

/// Sessions that come, change and go.
impl Router {
    fn register(&mut self, conn: ConnId, frame: &Object) -> Result<(), CloseReason> {
        // First, so that our client is told what is wrong with the rest.
        self.conns.set_dialect(conn, Dialect::of(frame));
        let is_lasting = |scope: &str, id: &str| self.roster.is_lasting(scope, id);
        let registration = Box::new(Registration::new(frame, is_lasting, &mut self.uuids)?);
        let Identity { one_shot, folder, .. } = &registration.identity;
        if *one_shot || !folder.starts_with('/') || self.lookups.len() >= limits::LOOKUPS {
            self.admit(conn, registration);
        } else {
            let job = Job::Resolve { folder: folder.clone() };
            self.look_up(conn, job, After::Register(registration));
        }
        Ok(())
    }

    /// Has a registration wait for a job, but not for long.
    fn look_up(&mut self, conn: ConnId, job: Job, after: After) {
        let job = self.disk.start(job);
        self.lookups.insert(job);
        self.conns.enter(self.now.instant, conn, Phase::Registering(job));
        self.wait_for(conn, job, after);
    }

    fn admit(&mut self, conn: ConnId, registration: Box<Registration>) {
        match Self::holder(&self.roster, &self.config, &registration)
            .filter(|_| self.conns.is_open(conn))
        {
            Some((Connected { conn: held, .. }, pid)) => {
                let job = Job::Probe { pid, peer: self.conns.peer(held) };
                self.look_up(conn, job, After::Probe(registration, held));
            }
            None => self.join(conn, *registration),
        }
    }

    /// The session that keeps a newcomer's id if its process lives, and that process.
    fn holder<'a>(
        roster: &'a Roster,
        config: &Config,
        new: &Registration,
    ) -> Option<(Connected<'a>, u32)> {
        let holder = roster.connected(roster.find(&new.identity)?)?;
        let applies = config.pi && !holder.who.is_ours() && !new.identity.is_ours();
        Some((holder, pi::rival_pid(holder.profile, &new.profile).filter(|_| applies)?))
    }

    fn join(&mut self, conn: ConnId, mut registration: Registration) {
        let (now, extensions) = (self.now.instant, mem::take(&mut registration.extensions));
        if let Err(reason) = self.roster.check_room(&registration.identity, &registration.profile) {
            self.conns.close_for(now, conn, &CloseReason::Limit(reason));
        }
        if !self.conns.is_open(conn) {
            return;
        }
        let me = self.id_for(&registration.identity);
        if let Some(replaced) = self.roster.connected(me) {
            self.conns.replace(now, replaced.conn, conn);
            self.messages.disconnect(context!(self), replaced.conn);
            self.mailer.disconnect(context!(self), me);
            self.asks.disconnect(self.now, &self.roster, replaced, Leaving::Replaced);
        }
        let former_namesakes = self.roster.namesakes(me);
        self.roster.connect(self.now, me, conn, registration);
        self.conns.enter(now, conn, Phase::Registered(me));
        self.idle_at = None;

        let Some(session) = self.roster.connected(me) else { return };
        self.asks.connect(self.now, &self.roster, session);
        let features = if session.who.is_ours() { OUR_FEATURES } else { STOCK_FEATURES };
        let session_id = session.who.id.clone();
        self.conns.send(conn, &BrokerFrame::Registered { session_id, features }.encode());
        let news = encode(&PiFrame::SessionJoined { session: session.profile });
        self.roster.watchers(session).for_each(|watcher| self.conns.notify(watcher, &news));
        self.bus.join(session, &extensions);
        self.mailer.collect(context!(self), me, former_namesakes);
        self.wait_for_mail(conn, me);
    }

    /// Has a session's first mail come before the answers to its next frames.
    fn wait_for_mail(&mut self, conn: ConnId, session: SessionId) {
        if let Some(job) = self.mailer.reading_for(session) {
            self.wait_for(conn, job, After::FirstMail(session));
        }
    }

    fn presence(&mut self, me: SessionId, frame: &Object) -> Result<(), Malformed> {
        let Some(by) = self.roster.connected(me) else { return Ok(()) };
        let (profile, changed) = by.profile.updated(frame, self.now.unix_ms)?;
        if let Err(reason) = self.roster.check_room(by.who, &profile) {
            self.conns.send(by.conn, &BrokerFrame::error(reason).encode());
            return Ok(());
        }
        let news = encode(&PiFrame::PresenceUpdate { session: &profile });
        let (conn, watchers) = (by.conn, Vec::from_iter(self.roster.watchers(by)));
        let renamed = by.who.clone().named_as(&profile) != *by.who;
        let former_namesakes = renamed.then(|| self.roster.namesakes(me));
        self.roster.set_profile(me, profile);
        if let Some(former_namesakes) = former_namesakes {
            self.mailer.collect(context!(self), me, former_namesakes);
            self.wait_for_mail(conn, me);
        }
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
        self.messages.disconnect(context!(self), session.conn);
        self.asks.disconnect(self.now, &self.roster, session, how);
        self.mailer.disconnect(context!(self), me);
        self.roster.disconnect(self.now.unix_ms, me);
        self.pass_on_events();
        self.mailer.collect(context!(self), me, Vec::new());
        self.forget_if_passing(me);
        self.forget_the_longest_gone();
        let idle = self.config.idle_exit.filter(|_| self.roster.counts().0 == 0);
        self.idle_at = idle.map(|span| self.now.instant + span);
    }

    /// A known session's id, or a new one.
    fn id_for(&mut self, who: &Identity) -> SessionId {
        self.roster.find(who).unwrap_or_else(|| self.asks.join())
    }

    /// Notes a session that an earlier broker knew.
    fn remember(&mut self, who: &Identity, left_ms: u64) -> SessionId {
        let id = self.id_for(who);
        self.roster.remember(id, who, left_ms);
        id
    }

    /// Forgets those who left too long ago, and more while there are too many.
    fn forget_the_longest_gone(&mut self) {
        let room = limits::ABSENT + self.mailer.boxes().owners().len();
        let excess = self.roster.counts().1.saturating_sub(room);
        let absent = self.roster.absent().filter(|&(_, id)| !self.is_needed(id)).enumerate();
        let old =
            absent.take_while(|&(nth, it)| nth < excess || is_expired(self.now.unix_ms, it.0));
        Vec::from_iter(old).into_iter().for_each(|(_, (_, id))| self.forget(id));
    }

    /// Forgets a one-shot client that has left, once nothing needs it.
    fn forget_if_passing(&mut self, id: SessionId) {
        let is_one_shot = self.roster.identity(id).is_some_and(|who| who.one_shot);
        if is_one_shot && self.roster.connected(id).is_none() {
            self.forget(id);
        }
    }

    /// The one way in which an absent session is forgotten, so that no part can keep it.
    fn forget(&mut self, id: SessionId) {
        if !self.is_needed(id) {
            self.asks.forget(self.now.instant, &self.roster, id);
            self.roster.forget(id);
        }
    }

    fn is_needed(&self, absent: SessionId) -> bool {
        self.asks.needs(absent) || self.mailer.boxes().has_mail(absent)
    }
}
