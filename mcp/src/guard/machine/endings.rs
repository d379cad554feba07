//! What the guard does when a request's time is up, and when a server or the client has gone.

use unwedge_core::{Inert, show_duration};

use super::Guard;
use crate::guard::calls::{Abandoned, Call, LISTEN, Overdue};
use crate::guard::compose::{self, ErrorCode};
use crate::guard::health::{Death, Next, Ping};
use crate::guard::open::{Request, Serial};
use crate::prelude::*;
use crate::rpc::{CANCELLED, Id, Kind};

const WAS_SENT: &str = "The request may have taken effect, and is not repeated.";
const WAS_NOT_SENT: &str = "The request did not reach it.";
/// What a server writes in this time before its end may tell why, also to a call that came later.
const LAST_WORDS: Duration = Duration::from_secs(1);

impl Guard {
    pub(super) fn expire_calls(&mut self) {
        let ready = self.health.ready_since();
        let mut failed = Vec::new();
        let mut excuse = None;
        while let Some((due, serial, overdue)) = self.calls.next_due(self.clock, ready)
            && due <= self.clock.real
        {
            let call = self.calls.remove(serial).expect("only an open call is due");
            let limit = match overdue {
                Overdue::Timeout => {
                    let timeout = show_duration(self.limits.timeout);
                    format!("no answer or progress for {timeout} (--timeout)")
                }
                Overdue::MaxTime => {
                    format!("no answer within {} (--max-time)", show_duration(self.limits.max_time))
                }
            };
            self.log.warn(&format!("{} timed out: {limit}.", Inert(&call.data.method)));
            let excuse = excuse.get_or_insert_with(|| match ready {
                Some(_) => self.questions.excuse(),
                None => {
                    format!(" The server has not finished starting.{}", self.questions.excuse())
                }
            });
            let cause = format!("The request timed out: there was {limit}.{excuse}");
            let fate = self.give_up_on(serial, &call, &cause);
            failed.push((call, format!("{cause} {fate}")));
        }
        if let Some(latest) = failed.iter().map(|(call, _)| call.arrived).max() {
            self.health.doubt(self.clock.server, latest);
        }
        self.fail_calls(&failed, ErrorCode::TimedOut);
    }

    /// Withdraws a call that has timed out, and tells what may have become of it.
    fn give_up_on(&mut self, serial: Serial, call: &Request<Call>, cause: &str) -> &'static str {
        // While it waits for a person, the server is not to blame.
        if !self.questions.wait_for_a_person(Some(serial)) {
            self.health.missed(self.clock, call.arrived);
        }
        if self.take_back(call) {
            return WAS_NOT_SENT;
        }
        self.calls.abandon(call, Abandoned::Failed);
        // The protocol forbids cancelling that one.
        if !call.data.is_initialize() {
            self.server_queue.push_message(compose::cancel(&call.wire, cause));
        }
        "It was told to cancel, but the request may still take effect."
    }

    /// Answers calls in the server's place, with what it has written since the first of them came.
    pub(super) fn fail_calls(&mut self, calls: &[(Request<Call>, String)], code: ErrorCode) {
        if let Some(since) = calls.iter().map(|(call, _)| call.arrived).min() {
            self.client_queue.fail(calls, code, &self.log.postscript(since));
        }
    }

    pub(super) fn expire_questions(&mut self) {
        while let Some((due, serial)) = self.questions.next_due()
            && due <= self.clock.real
        {
            let question = self.questions.abandon(serial).expect("only an open question is due");
            let limit = show_duration(self.limits.max_time);
            let why = format!("The request timed out: the client gave no answer within {limit}.");
            self.client_queue.tell([compose::cancel(&question.wire, &why)]);
            self.fail_question(&question.written, ErrorCode::TimedOut, &why);
        }
    }

    pub(super) fn ping_if_due(&mut self) {
        let Some(ping) = self.health.handle_timeout(self.clock) else { return };
        // These are never slow by nature, and some servers exit if anything else comes first.
        let opens = |call: &Call| call.is_initialize() || call.method == "server/discover";
        let is_opening = self.handshake.is_replaying()
            || self.calls.open().iter().any(|(_, call)| opens(&call.data));
        if ping == Ping::Doubt || !is_opening {
            self.server_queue.push_message(compose::request(&self.calls.reserve(), "ping", "{}"));
        }
    }

    pub(super) fn start_if_due(&mut self) {
        if self.health.start_if_due(self.clock.real)
            && self.handshake.replay(|| self.calls.reserve(), &mut self.server_queue)
        {
            self.health.asked(self.clock);
        }
    }

    pub(super) fn leave(&mut self) {
        self.health.leave(self.clock.real);
        let Some(why) = self.health.refusal().map(|why| format!("{why} {WAS_NOT_SENT}")) else {
            return;
        };
        let mut failed = Vec::new();
        for serial in self.open_calls() {
            failed.push((self.calls.remove(serial).expect("it is open"), why.clone()));
        }
        self.client_queue.fail(&failed, ErrorCode::Failed, "");
    }

    fn open_calls(&self) -> Vec<Serial> {
        self.calls.open().iter().map(|(serial, _)| serial).collect()
    }

    pub(super) fn bury_server(&mut self, how: &str) {
        let postscript = self.log.postscript(self.start_of_the_trouble());
        let Some(death) = self.health.ended(self.clock.real, how, &postscript) else { return };
        let Death { cause, next, had_answered } = &death;
        self.log.server_ended();
        if *next != Next::Exit {
            self.log.warn(&format!("{cause} {next}"));
        }
        if *had_answered {
            let notice =
                format!("The server was restarted, and any state that it held is lost. {cause}");
            self.notice.set(compose::signed(&notice));
        }
        while let Some((_, serial)) = self.questions.next_due() {
            let question = self.questions.abandon(serial).expect("only an open question is due");
            self.client_queue.tell([compose::cancel(&question.wire, cause)]);
        }
        let failed = self.settle_calls(&death);
        self.client_queue.fail(&failed, ErrorCode::Failed, &postscript);
        self.calls.server_ended();
        self.server_queue.retain_all(|message| match message.kind {
            Kind::Request(id) | Kind::Incomplete(id) => self.calls.open().has(&Id::of(id)),
            Kind::Notification => message.method != CANCELLED,
            Kind::Response(_) => false,
            Kind::Other => true,
        });
    }

    /// From when on the stderr of a server that has ended may tell why.
    fn start_of_the_trouble(&self) -> Instant {
        if self.health.ready_since().is_none() {
            return Instant::ZERO;
        }
        let age = self.clock.real.duration_since(Instant::ZERO);
        let last_words = Instant::ZERO + age.saturating_sub(LAST_WORDS);
        let oldest = self.calls.oldest().and_then(|serial| self.calls.open().get(serial));
        oldest.map_or(last_words, |call| call.arrived.min(last_words))
    }

    /// Keeps the calls that go on to the next server, and gives the others, each with its reason.
    fn settle_calls(&mut self, death: &Death) -> Vec<(Request<Call>, String)> {
        let Death { cause, next, had_answered } = death;
        let restarts = matches!(next, Next::Restart(_));
        let mut failed = Vec::new();
        for serial in self.open_calls() {
            let call = self.calls.get_mut(serial);
            let is_sent = self.server_queue.is_sent(call.data.line);
            if restarts && let Some(lists) = call.data.follows() {
                if *had_answered {
                    self.client_queue.tell(lists.changed(Some(&call.written)));
                }
                if is_sent {
                    self.repeat_subscription(serial);
                }
                continue;
            }
            // Calls do not wait out one failed start after another.
            if restarts && *had_answered && !is_sent {
                continue;
            }
            let fate = if is_sent { WAS_SENT } else { WAS_NOT_SENT };
            let call = self.calls.remove(serial).expect("it is open");
            failed.push((call, format!("{cause} {fate} {next}")));
        }
        failed
    }

    /// It has no effect but to be told things, and clients do not open one again that has ended.
    fn repeat_subscription(&mut self, serial: Serial) {
        let call = self.calls.get_mut(serial);
        let subscription = call.data.subscription.as_ref().expect("it follows lists");
        call.data.line = self.server_queue.next_number();
        self.server_queue.push_message(compose::request(&call.wire, LISTEN, &subscription.params));
    }
}
