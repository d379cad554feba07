//! The guard, which gives each message to the part that owns its state.

use unwedge_core::{Inert, show_duration};

use super::calls::{Abandoned, Call, Calls, Overdue, ProgressEffect};
use super::client_queue::{ClientQueue, ToClient};
use super::clock::Clock;
use super::compose::{self, ErrorCode, Form, SUBSCRIPTION_ID};
use super::handshake::Handshake;
use super::health::{Health, Next, Ping};
use super::lines::{Line, Lines, Outline};
use super::log::Log;
use super::open::{Request, Serial, Status};
use super::questions::Questions;
use super::rpc::{self, BOM, Batch, CANCELLED, Id, Kind, Message, Pass};
use super::server_queue::ServerQueue;
use super::{Action, Limits};
use crate::frame::Raw;
use crate::prelude::*;

const NOT_JSON: &str = "is not valid JSON-RPC";
const WAS_SENT: &str = "The request may have taken effect, and is not repeated.";
const WAS_NOT_SENT: &str = "The request did not reach it.";

/// Stands between an MCP client and its server, so that each request gets exactly one answer.
///
/// After each input, drain the `poll_*` methods and [`to_server`](Self::to_server). Only
/// [`handle_timeout`](Self::handle_timeout) makes anything overdue, so a driver that is late can first
/// read the answers that came meanwhile.
#[derive(Debug)]
pub struct Guard {
    limits: Limits,
    clock: Clock,
    health: Health,
    handshake: Handshake,
    calls: Calls,
    questions: Questions,
    client_lines: Lines,
    server_lines: Lines,
    server_queue: ServerQueue,
    client_queue: ClientQueue,
    log: Log,
    /// For the next result of a tool.
    loss_notice: Option<String>,
}

impl Guard {
    pub fn new(now: Instant, limits: Limits) -> Self {
        let mut guard = Self {
            limits,
            clock: Clock::default(),
            health: Health::new(now, limits),
            handshake: Handshake::default(),
            calls: Calls::new(limits),
            questions: Questions::new(limits),
            client_lines: Lines::new(limits.max_line),
            server_lines: Lines::new(limits.max_line),
            server_queue: ServerQueue::new(limits),
            client_queue: ClientQueue::new(limits),
            log: Log::new(),
            loss_notice: None,
        };
        guard.handle_timeout(now);
        guard
    }

    /// Whether to read from the client.
    pub fn wants_client(&self) -> bool {
        !self.server_queue.is_full() && !self.client_queue.is_full()
    }

    /// Whether to read the server's stdout.
    pub fn wants_server(&self) -> bool {
        !self.client_queue.is_backed_up()
    }

    pub fn handle_client(&mut self, now: Instant, bytes: &[u8]) {
        self.at(now, |guard| guard.read_client(bytes));
    }

    /// The client has closed its output, or has died. The server gets what is left, and the grace.
    pub fn client_closed(&mut self, now: Instant) {
        self.at(now, |guard| {
            guard.read_client(guard.client_lines.ending());
            guard.leave();
        });
    }

    /// A signal has come. The server is stopped at once.
    pub fn stop(&mut self, now: Instant) {
        self.at(now, |guard| {
            guard.leave();
            guard.health.stop("The server was stopped, as the guard got a signal.".into());
        });
    }

    pub fn handle_server(&mut self, now: Instant, bytes: &[u8]) {
        self.at(now, |guard| guard.read_server(bytes));
    }

    pub fn handle_stderr(&mut self, bytes: &[u8]) {
        self.log.relay(bytes);
    }

    /// The server's stdout has ended.
    pub fn server_closed(&mut self, now: Instant) {
        self.at(now, |guard| guard.health.stdout_closed(now));
    }

    /// All of the server's processes are gone and its output has been read, or it could not be started.
    /// So many bytes are `unread` in its stdin.
    pub fn server_ended(&mut self, now: Instant, how: &str, unread: u64) {
        self.at(now, |guard| {
            // If that is an answer that was cut off, the end itself is the better explanation.
            if let Some(Line::Whole(line)) =
                guard.server_lines.next(&mut guard.server_lines.ending())
            {
                guard.server_line(line);
            }
            guard.server_queue.server_ended(unread);
            guard.bury_server(how);
            guard.start_if_due();
        });
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.at(now, |guard| {
            guard.expire_calls();
            guard.expire_questions();
            guard.start_if_due();
            guard.ping_if_due();
        });
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let call = self.calls.next_due(self.clock, self.health.ready_since()).map(|due| due.0);
        let question = self.questions.next_due().map(|due| due.0);
        [call, question, self.health.next_due(self.clock)].into_iter().flatten().min()
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.health.poll_action()
    }

    /// The next line for the client. Take it once the one before has been written.
    pub fn poll_to_client(&mut self, now: Instant) -> Option<ToClient> {
        // The clock goes on from here, if it was waiting for this.
        self.client_queue.pop().inspect(|_| self.at(now, |_| {}))
    }

    /// The next bytes for the server's stdin.
    pub fn to_server(&self) -> Option<&[u8]> {
        match self.handshake.is_replaying() {
            _ if !self.health.takes_input() => None,
            true => self.server_queue.ahead(),
            false => self.server_queue.front(),
        }
    }

    /// So many of [those bytes](Self::to_server) have been written.
    pub fn wrote_to_server(&mut self, now: Instant, count: usize) {
        self.at(now, |guard| guard.server_queue.advance(count));
    }

    /// What is to go to our stderr.
    pub fn poll_log(&mut self) -> Option<Vec<u8>> {
        self.log.take()
    }

    /// Handles an input, and then draws the conclusions that any input can lead to.
    fn at(&mut self, now: Instant, handle: impl FnOnce(&mut Self)) {
        self.clock.advance(now);
        handle(self);
        let oldest = self.calls.oldest().map(|(serial, _)| serial);
        self.clock.is_paused =
            self.questions.keep_the_server_waiting(oldest) || !self.wants_server();
        // With the queue full, no call can come that would time out.
        if self.server_queue.is_full() {
            self.health.doubt(self.clock, self.limits.timeout);
        }
        if self.server_queue.is_full() || self.calls.open().iter().next().is_some() {
            self.health.asked(self.clock);
        }
        if self.health.is_leaving() && self.server_queue.is_empty() {
            self.health.close_input();
        }
    }

    /// Queues an answer, which the replay of a handshake may be waiting for.
    fn answer_server(&mut self, message: String) {
        match self.handshake.is_replaying() {
            true => self.server_queue.push_ahead(&message),
            false => self.server_queue.push_message(message),
        }
    }
}

/// From the client.
impl Guard {
    fn read_client(&mut self, mut bytes: &[u8]) {
        while let Some(line) = self.client_lines.next(&mut bytes) {
            match line {
                Line::Whole(line) => self.client_line(line),
                Line::TooLong(outline) => {
                    let fault = self.limits.too_long();
                    self.log.warn(&format!("A line from the client {fault}."));
                    self.unreadable_from_client(&outline, ErrorCode::OverLimit, &fault);
                }
            }
        }
    }

    fn client_line(&mut self, line: Vec<u8>) {
        let (text, mut refusals) = (String::from_utf8_lossy(&line), Vec::new());
        let pass = match Batch::parse(&text) {
            Some(batch) => {
                let pass =
                    batch.filter(|it| self.client_message(it, batch.is_array, &mut refusals));
                self.client_queue.tell(rpc::join(refusals, batch.is_array));
                pass
            }
            None if rpc::is_too_large_a_batch(&text) => {
                let why = format!("A batch may have {} messages.", Limits::MAX_OPEN);
                self.client_queue.tell([compose::failure(
                    "null",
                    Form::Error,
                    ErrorCode::OverLimit,
                    &why,
                )]);
                Pass::Dropped
            }
            // The server could not say whose it is.
            None if self.unreadable_from_client(
                &Outline::of(&line),
                ErrorCode::Unreadable,
                NOT_JSON,
            ) =>
            {
                Pass::Dropped
            }
            None => Pass::AsWritten,
        };
        if self.health.refusal().is_none() {
            pass.apply(line).into_iter().for_each(|line| self.server_queue.push(line));
        }
    }

    fn client_message(
        &mut self,
        message: &Message<'_>,
        in_array: bool,
        refusals: &mut Vec<String>,
    ) -> Pass {
        match message.kind {
            Kind::Request(id) | Kind::Incomplete(id) => {
                let mut call = Call::new(message, self.server_queue.next_number(), in_array);
                let (code, why) = match self.health.refusal() {
                    Some(why) => (ErrorCode::Failed, why.into()),
                    None if self.calls.open().is_full() => {
                        (ErrorCode::OverLimit, self.limits.too_many())
                    }
                    None => {
                        call.opening = self.handshake.opening_in(message);
                        return self.calls.insert(self.clock, id, call).outward(message, id);
                    }
                };
                refusals.push(compose::failure(id.0, call.form, code, &why));
                Pass::Dropped
            }
            Kind::Notification if message.method == CANCELLED => self.client_cancels(message),
            Kind::Notification if message.method == "notifications/initialized" => {
                self.handshake.completed(self.server_queue.next_number(), message);
                Pass::AsWritten
            }
            Kind::Response(Some(id)) => self.client_answers(message, id),
            Kind::Notification | Kind::Response(None) | Kind::Other => Pass::AsWritten,
        }
    }

    fn client_cancels(&mut self, message: &Message<'_>) -> Pass {
        let Some(id) = message.params().get("requestId") else { return Pass::AsWritten };
        let serial = self.calls.open().named_by_sender(id);
        let Some(call) = serial.and_then(|it| self.calls.remove(it)) else {
            return Pass::AsWritten;
        };
        // A server that is there gets both the call and the cancel, as it would without us.
        let is_waiting = !self.health.takes_input() || self.handshake.is_replaying();
        if is_waiting && self.take_back(&call) {
            return Pass::Dropped;
        }
        self.calls.abandon(&call, Abandoned::Cancelled);
        // Clients that give up before we do would otherwise hide a frozen server.
        if !call.data.is_subscription() {
            self.health.doubt(self.clock, self.limits.timeout);
        }
        call.outward(message, id)
    }

    fn client_answers(&mut self, message: &Message<'_>, id: Raw<'_>) -> Pass {
        let Some(question) = self.questions.answered(id) else { return Pass::Dropped };
        match question.homeward(message, id) {
            pass if !self.handshake.is_replaying() => return pass,
            Pass::Changed(text) => self.answer_server(text),
            _ => self.answer_server(message.text.into()),
        }
        Pass::Dropped
    }

    /// Answers whoever waits because of a line that cannot be passed on, and tells if anyone did.
    fn unreadable_from_client(&mut self, outline: &str, code: ErrorCode, fault: &str) -> bool {
        let Some(batch) = Batch::parse(outline) else { return false };
        let (mut refusals, mut has_answered) = (Vec::new(), false);
        for message in &batch.messages {
            if let Kind::Request(id) = message.kind {
                let form = match &*message.method {
                    "tools/call" if self.handshake.has_initialize() => Form::ToolResult,
                    "tools/call" => Form::TypedToolResult,
                    _ => Form::Error,
                };
                refusals.push(compose::failure(id.0, form, code, &format!("The request {fault}.")));
            } else if let Kind::Response(Some(id)) = message.kind
                && let Some(question) = self.questions.answered(id)
            {
                let why = format!("The client's answer {fault}.");
                self.answer_server(compose::failure(&question.written, Form::Error, code, &why));
                has_answered = true;
            }
        }
        has_answered |= !refusals.is_empty();
        self.client_queue.tell(rpc::join(refusals, batch.is_array));
        has_answered
    }
}

/// From the server.
impl Guard {
    fn read_server(&mut self, mut bytes: &[u8]) {
        while let Some(line) = self.server_lines.next(&mut bytes) {
            match line {
                Line::Whole(line) => {
                    if let Some(stray) = self.server_line(line) {
                        self.unreadable_from_server(
                            &Outline::of(&stray),
                            ErrorCode::Unreadable,
                            NOT_JSON,
                        );
                    }
                }
                Line::TooLong(outline) => {
                    let fault = self.limits.too_long();
                    self.log.warn(&format!("A line from the server {fault}."));
                    self.unreadable_from_server(&outline, ErrorCode::OverLimit, &fault);
                }
            }
        }
    }

    /// Gives the line back if it is no JSON-RPC.
    fn server_line(&mut self, mut line: Vec<u8>) -> Option<Vec<u8>> {
        // Clients cannot read past it, so they would miss an answer that we have counted.
        while line.starts_with(BOM.as_bytes()) {
            line.drain(..BOM.len());
        }
        let (text, mut has_tool_result) = (String::from_utf8_lossy(&line), false);
        let is_valid =
            |it: &Message<'_>| it.is_json_rpc() && !matches!(it.kind, Kind::Incomplete(_));
        let Some(batch) = Batch::parse(&text).filter(|it| it.messages.iter().any(is_valid)) else {
            self.log.stray(&line);
            return Some(line);
        };
        let pass = batch.filter(|message| match message.kind {
            Kind::Request(id) => self.server_asks(message, id),
            Kind::Notification => self.server_notifies(message),
            Kind::Response(Some(id)) => self.server_answers(message, id, &mut has_tool_result),
            Kind::Response(None) => {
                self.showed_life();
                Pass::AsWritten
            }
            Kind::Incomplete(_) | Kind::Other => Pass::AsWritten,
        });
        pass.apply(line).into_iter().for_each(|line| self.client_queue.push(line, has_tool_result));
        None
    }

    fn showed_life(&mut self) {
        if !self.handshake.is_replaying() {
            self.health.showed_life(self.clock);
        }
    }

    fn server_asks(&mut self, message: &Message<'_>, id: Raw<'_>) -> Pass {
        if self.questions.open().is_full() {
            self.refuse_question(id, ErrorCode::OverLimit, &self.limits.too_many());
            return Pass::Dropped;
        }
        let next_call = self.calls.open().next_serial();
        self.questions.insert(self.clock.real, id, &message.method, next_call).outward(message, id)
    }

    fn refuse_question(&mut self, id: Raw<'_>, code: ErrorCode, why: &str) {
        // A server that asks and never reads must not fill our memory.
        if !self.server_queue.is_full() {
            self.answer_server(compose::failure(id.0, Form::Error, code, why));
        }
    }

    /// The call that the server means by an id.
    fn sent_call(&self, id: Raw<'_>) -> Option<Serial> {
        let Status::Open(serial) = self.calls.open().status(id)? else { return None };
        self.server_queue.is_sent(self.calls.open().get(serial)?.data.line).then_some(serial)
    }

    fn answered_call(&mut self, id: Raw<'_>) -> Option<Request<Call>> {
        self.calls.remove(self.sent_call(id)?)
    }

    fn server_answers(&mut self, message: &Message<'_>, id: Raw<'_>, is_tools: &mut bool) -> Pass {
        if self.handshake.awaits(id) {
            self.server_initialized(message);
            return Pass::Dropped;
        }
        self.showed_life();
        let Some(mut call) = self.answered_call(id) else {
            if self.calls.open().status(id).is_none() {
                self.log.warn(&format!("Dropped an answer to {}, which is not open.", Inert(id.0)));
            }
            return Pass::Dropped;
        };
        let pass = call.homeward(message, id);
        let Some(result) = message.result() else { return pass };
        if let Some(opening) = call.data.opening.take() {
            self.handshake.opened(opening, result);
        }
        if call.data.is_initialize() {
            self.loss_notice = None;
        }
        if !["tools/call", "tasks/result"].contains(&&*call.data.method) {
            return pass;
        }
        *is_tools = true;
        self.health.returned_a_result();
        let text = if let Pass::Changed(text) = &pass { text } else { message.text };
        let noticed = self.loss_notice.as_ref().and_then(|it| rpc::with_last_block(text, it));
        noticed.inspect(|_| self.loss_notice = None).map_or(pass, Pass::Changed)
    }

    fn server_initialized(&mut self, answer: &Message<'_>) {
        let Some(result) = answer.result() else {
            self.log.stray(format!("{}\n", answer.text).as_bytes());
            return self
                .health
                .stop("The new server refused the handshake, and was stopped.".into());
        };
        let lists = self.handshake.replayed(result, &mut self.server_queue);
        self.client_queue.tell(lists.changed(None));
        self.showed_life();
    }

    fn server_notifies(&mut self, message: &Message<'_>) -> Pass {
        let params = message.params();
        if let ("notifications/progress", Some(token)) =
            (&*message.method, params.get("progressToken"))
        {
            let ProgressEffect { is_life, is_wanted } = self.calls.progress(self.clock, token);
            if is_life {
                self.showed_life();
            }
            if !is_wanted {
                return Pass::Dropped;
            }
        } else if let (CANCELLED, Some(id)) = (&*message.method, params.get("requestId")) {
            return self.server_cancels(message, id);
        }
        let Some(id) = rpc::object(params.get("_meta")).get(SUBSCRIPTION_ID) else {
            return Pass::AsWritten;
        };
        let Some(serial) = self.sent_call(id) else { return Pass::AsWritten };
        let is_first = message.method == "notifications/subscriptions/acknowledged";
        if is_first {
            self.showed_life();
        }
        let agreed = rpc::object(params.get("notifications").filter(|_| is_first));
        let wanted = |list: &str| agreed.get(&format!("{list}ListChanged")) == Some(Raw("true"));
        self.calls.follow(serial, wanted).map_or(Pass::AsWritten, |call| call.homeward(message, id))
    }

    /// It ends one of its questions in this way, or a subscription.
    fn server_cancels(&mut self, message: &Message<'_>, id: Raw<'_>) -> Pass {
        let question = self.questions.open().named_by_sender(id);
        if let Some(question) = question.and_then(|serial| self.questions.abandon(serial)) {
            return question.outward(message, id);
        }
        let is_subscription =
            |it: &Serial| self.calls.open().get(*it).is_some_and(|it| it.data.is_subscription());
        let serial = self.sent_call(id).filter(is_subscription);
        let Some(call) = serial.and_then(|it| self.calls.remove(it)) else {
            return Pass::AsWritten;
        };
        self.calls.abandon(&call, Abandoned::Cancelled);
        call.homeward(message, id)
    }

    /// Answers whoever waits because of a line that cannot be passed on.
    fn unreadable_from_server(&mut self, outline: &str, code: ErrorCode, fault: &str) {
        let mut failed = Vec::new();
        let batch = Batch::parse(outline);
        for message in batch.iter().flat_map(|it| &it.messages).filter(|it| it.is_json_rpc()) {
            match message.kind {
                Kind::Request(id) => {
                    self.refuse_question(id, code, &format!("The request {fault}."))
                }
                Kind::Response(Some(id)) | Kind::Incomplete(id) => {
                    self.showed_life();
                    if let Some(call) = self.answered_call(id) {
                        self.calls.abandon(&call, Abandoned::Failed);
                        failed.push((
                            call,
                            format!("The server's answer {fault}.{}", self.log.postscript()),
                        ));
                    }
                }
                Kind::Notification | Kind::Response(None) | Kind::Other => {}
            }
        }
        self.client_queue.fail(&failed, code);
    }
}

/// Time, and the server's end.
impl Guard {
    /// Takes a call out of the queue, if the server has not begun to get it.
    fn take_back(&mut self, call: &Request<Call>) -> bool {
        let is_other = |message: &Message<'_>| match message.kind {
            Kind::Request(id) | Kind::Incomplete(id) => Id::of(id) != call.wire,
            _ => true,
        };
        self.server_queue.retain(call.data.line, is_other)
    }

    fn expire_calls(&mut self) {
        let (now, ready, mut failed) = (self.clock, self.health.ready_since(), Vec::new());
        while let Some((due, serial, overdue)) = self.calls.next_due(now, ready)
            && due <= now.real
            && let Some(call) = self.calls.remove(serial)
        {
            let limit = match overdue {
                Overdue::Timeout => format!(
                    "no answer or progress for {} (--timeout)",
                    show_duration(self.limits.timeout)
                ),
                Overdue::MaxTime => {
                    format!("no answer within {} (--max-time)", show_duration(self.limits.max_time))
                }
            };
            let cause = format!("The request timed out: the server gave {limit}.");
            self.log.warn(&format!("{} timed out: {limit}.", Inert(&call.data.method)));
            self.health.doubt(now, Duration::ZERO);
            let fate = if self.take_back(&call) {
                WAS_NOT_SENT
            } else {
                self.calls.abandon(&call, Abandoned::Failed);
                // The protocol forbids cancelling that one.
                if !call.data.is_initialize() {
                    self.server_queue.push_message(compose::cancel(&call.wire, &cause));
                }
                "It was told to cancel, but the request may still take effect."
            };
            failed.push((call, format!("{cause} {fate}{}", self.log.postscript())));
        }
        self.client_queue.fail(&failed, ErrorCode::TimedOut);
    }

    fn expire_questions(&mut self) {
        while let Some((due, serial)) = self.questions.next_due()
            && due <= self.clock.real
            && let Some(question) = self.questions.abandon(serial)
        {
            let limit = show_duration(self.limits.max_time);
            let why = format!("The request timed out: the client gave no answer within {limit}.");
            self.client_queue.tell([compose::cancel(&question.wire, &why)]);
            self.answer_server(compose::failure(
                &question.written,
                Form::Error,
                ErrorCode::TimedOut,
                &why,
            ));
        }
    }

    fn ping_if_due(&mut self) {
        let Some(ping) = self.health.handle_timeout(self.clock) else { return };
        // These are never slow by nature, and some servers exit if anything else comes first.
        let opens = |call: &Call| call.is_initialize() || call.method == "server/discover";
        let is_opening = || {
            self.handshake.is_replaying() || self.calls.open().iter().any(|(_, it)| opens(&it.data))
        };
        if ping == Ping::Doubt || !is_opening() {
            self.server_queue.push_message(compose::request(&self.calls.reserve(), "ping", "{}"));
        }
    }

    fn start_if_due(&mut self) {
        if self.health.start_if_due(self.clock.real)
            && self.handshake.replay(|| self.calls.reserve(), &mut self.server_queue)
        {
            self.health.asked(self.clock);
        }
    }

    fn leave(&mut self) {
        self.health.leave(self.clock.real);
        if let Some(why) = self.health.refusal().map(|why| format!("{why} {WAS_NOT_SENT}")) {
            let waiting = self.take_calls(|_| true).into_iter().map(|call| (call, why.clone()));
            self.client_queue.fail(&Vec::from_iter(waiting), ErrorCode::Failed);
        }
    }

    fn take_calls(&mut self, wanted: impl Fn(bool) -> bool) -> Vec<Request<Call>> {
        let all = self.calls.open().iter();
        let chosen = all.filter(|(_, call)| wanted(self.server_queue.is_sent(call.data.line)));
        let serials = Vec::from_iter(chosen.map(|(serial, _)| serial));
        serials.into_iter().filter_map(|serial| self.calls.remove(serial)).collect()
    }

    fn bury_server(&mut self, how: &str) {
        let postscript = self.log.postscript();
        let Some(death) = self.health.ended(self.clock.real, how, &postscript) else { return };
        let (cause, next) = (death.cause, death.next);
        self.log.server_ended();
        if next != Next::Exit {
            self.log.warn(&format!("{cause} {next}"));
        }
        if death.had_answered {
            let notice =
                format!("The server was restarted, and any state that it held is lost. {cause}");
            self.loss_notice = Some(compose::signed(&notice));
        }
        while let Some(question) =
            self.questions.next_due().and_then(|it| self.questions.abandon(it.1))
        {
            self.client_queue.tell([compose::cancel(&question.wire, &cause)]);
        }
        // Calls do not wait out one failed start after another.
        let unsent_wait = death.had_answered && matches!(next, Next::Restart(_));
        let mut failed = Vec::new();
        for call in self.take_calls(|is_sent| is_sent || !unsent_wait) {
            if matches!(next, Next::Restart(_)) {
                self.client_queue.tell(call.data.lists.changed(Some(&call.written)));
            }
            let fate =
                if self.server_queue.is_sent(call.data.line) { WAS_SENT } else { WAS_NOT_SENT };
            failed.push((call, format!("{cause} {fate} {next}{postscript}")));
        }
        self.client_queue.fail(&failed, ErrorCode::Failed);
        self.calls.server_ended();
        self.server_queue.retain_all(|message| match message.kind {
            Kind::Request(id) | Kind::Incomplete(id) => self.calls.open().has(&Id::of(id)),
            Kind::Notification => message.method != CANCELLED,
            Kind::Response(_) => false,
            Kind::Other => true,
        });
    }
}
