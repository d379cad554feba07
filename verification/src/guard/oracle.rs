//! What the guard must do, worked out naively, one tick at a time.

use unwedge_mcp::guard::Action;

use crate::system::Reached;

pub type Ticks = u32;

pub const TICK_MS: u64 = 250;
pub const GRACE: Ticks = 2;
const BACKOFF: [Ticks; 5] = [0, 2, 4, 8, 16];
const SETTLED: Ticks = 240;

/// The limits of one schedule, and what the docs derive from them.
#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub timeout: Ticks,
    pub max_time: Ticks,
    pub startup: Ticks,
    /// Whether the timeout is left to follow a client that gives up.
    pub follows_opencode: bool,
    /// From one measurement to the next.
    interval: Ticks,
    /// For how long output may be only a log of the input.
    echo: Ticks,
}

impl Times {
    pub const SHORT: Self = Self {
        timeout: 4,
        max_time: 26,
        startup: 6,
        follows_opencode: false,
        interval: 8,
        echo: 1,
    };
    pub const OPENCODE: Self = Self {
        timeout: 220,
        max_time: 700,
        startup: 300,
        follows_opencode: true,
        interval: 40,
        echo: 4,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Initialize,
    Tool,
    List,
    Listen,
}

/// What the client is to get. Calls and questions go by their numbers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Heard {
    Answer { id: u64, call: usize, has_notice: bool },
    Failure { id: u64, is_result: bool, why: &'static str, names_a_question: bool },
    Progress(usize),
    Acknowledged(u64),
    ToolsChanged(Option<u64>),
    Question(usize),
    Withdrawn(usize),
    Note(usize),
}

#[derive(Debug)]
pub struct Call {
    pub id: u64,
    pub method: Method,
    pub is_open: bool,
    /// The server that has begun to get it.
    pub server: Option<usize>,
    /// Whether a server may still get it.
    pub may_be_sent: bool,
    pub is_owed_a_cancel: bool,
    is_abandoned: bool,
    has_failed: bool,
    pub is_acknowledged: bool,
    age: Ticks,
    /// On the server's clock: since it came or made progress, and that since the server was ready.
    unheard: Ticks,
    silence: Ticks,
}

#[derive(Debug)]
pub struct Question {
    pub is_open: bool,
    pub is_owed_an_answer: bool,
    method: &'static str,
    /// The calls that were open when it came.
    calls: Vec<usize>,
    age: Ticks,
}

#[derive(Debug, Default)]
pub struct Server {
    pub is_replaying: bool,
    pub has_input: bool,
    pub is_stopped: bool,
    pub is_ready: bool,
    age: Ticks,
    /// The ticks that are left, on its own clock and on the real one.
    to_start: Option<Ticks>,
    to_exit: Option<Ticks>,
    doubt: Option<Doubt>,
    misses: u32,
    /// The ticks that have passed. A sign ages on its own clock.
    since_miss: Option<Ticks>,
    since_input: Option<Ticks>,
    since_sign: Option<Ticks>,
}

#[derive(Debug)]
struct Doubt {
    /// On the server's clock.
    to_measure: Ticks,
    /// For how much longer signs of life count, on the real one.
    to_spare: Ticks,
    last: Option<Sample>,
}

/// The processor time that a server has used by a tick, in thousandths of a tick.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub at: Ticks,
    pub used: Option<u32>,
}

#[derive(Debug)]
pub struct Oracle<'a> {
    pub calls: Vec<Call>,
    pub questions: Vec<Question>,
    pub server: Option<Server>,
    pub servers_started: usize,
    pub heard: Vec<Heard>,
    /// But for `CloseInput`.
    pub actions: Vec<Action>,
    pub has_handshake: bool,
    /// Whether a request without a handshake has succeeded.
    pub knows_the_revision: bool,
    pub is_leaving: bool,
    pub reached: &'a mut Reached,
    pub times: Times,
    /// The call whose answer shared a line, and so counts only at the next tick.
    pub held: Option<usize>,
    max_open: usize,
    to_restart: Option<Ticks>,
    restarts: usize,
    has_lost_state: bool,
}

impl<'a> Oracle<'a> {
    pub fn new(times: Times, max_open: usize, reached: &'a mut Reached) -> Self {
        let mut oracle = Self {
            calls: Vec::new(),
            questions: Vec::new(),
            server: None,
            servers_started: 0,
            heard: Vec::new(),
            actions: Vec::new(),
            has_handshake: false,
            knows_the_revision: false,
            is_leaving: false,
            reached,
            times,
            held: None,
            max_open,
            to_restart: Some(0),
            restarts: 0,
            has_lost_state: false,
        };
        oracle.do_what_is_due();
        oracle
    }

    pub fn open_calls(&self) -> Vec<usize> {
        (0..self.calls.len()).filter(|&call| self.calls[call].is_open).collect()
    }

    fn timed_calls(&self) -> Vec<usize> {
        Vec::from_iter(
            self.open_calls().into_iter().filter(|&it| self.calls[it].method != Method::Listen),
        )
    }

    fn open_questions(&self) -> Vec<usize> {
        (0..self.questions.len()).filter(|&it| self.questions[it].is_open).collect()
    }

    pub fn call(&mut self, id: u64, method: Method) {
        let (call, is_full) = (self.calls.len(), self.open_calls().len() >= self.max_open);
        self.calls.push(Call {
            id,
            method,
            is_open: true,
            server: None,
            may_be_sent: true,
            is_owed_a_cancel: false,
            is_abandoned: false,
            has_failed: false,
            is_acknowledged: false,
            age: 0,
            unheard: 0,
            silence: 0,
        });
        if self.server.is_none() && self.to_restart.is_none() {
            self.fail(call, "given up");
        } else if is_full {
            self.fail(call, "open requests");
        }
    }

    fn fail(&mut self, call: usize, why: &'static str) {
        let is_asking = self.questions.iter().any(|it| it.is_open && it.method != "ping");
        let names_a_question = is_asking && ["--timeout", "(--max-time)"].contains(&why);
        if names_a_question {
            self.reached.insert("question named");
        }
        let call = &mut self.calls[call];
        (call.is_open, call.may_be_sent) = (false, false);
        (call.is_abandoned, call.has_failed) = (true, true);
        self.heard.push(Heard::Failure {
            id: call.id,
            is_result: call.method == Method::Tool,
            why,
            names_a_question,
        });
        self.reached.insert(why);
    }

    pub fn cancel(&mut self, call: usize) {
        let is_there = self.server.as_ref().is_some_and(|it| it.has_input && !it.is_replaying);
        let call = &mut self.calls[call];
        (call.is_open, call.is_abandoned) = (false, true);
        (call.may_be_sent, call.is_owed_a_cancel) = (is_there, is_there);
        if call.method != Method::Listen {
            let Call { age, unheard, .. } = *call;
            if unheard * 5 >= self.times.timeout * 2 && !self.times.follows_opencode {
                self.miss(age);
            }
            self.doubt(self.times.timeout, age);
        }
    }

    fn ready_server(&mut self) -> Option<&mut Server> {
        self.server.as_mut().filter(|it| it.is_ready)
    }

    /// Of a call with this age.
    fn miss(&mut self, age: Ticks) {
        if let Some(server) = self.ready_server()
            && server.since_miss.is_none_or(|since| age <= since)
        {
            server.misses += 1;
            server.since_miss = Some(0);
        }
    }

    fn doubt(&mut self, delay: Ticks, age: Ticks) {
        let to_spare = self.times.max_time.saturating_sub(age);
        let Some(server) = self.ready_server() else { return };
        let doubt = server.doubt.get_or_insert(Doubt { to_measure: delay, to_spare, last: None });
        if doubt.last.is_none() {
            doubt.to_measure = doubt.to_measure.min(delay);
        }
    }

    /// Any answer, such as one to a ping.
    pub fn life(&mut self) {
        if let Some(server) = self.server.as_mut().filter(|it| !it.is_replaying) {
            (server.is_ready, server.to_start) = (true, None);
            if server.misses < 3 {
                server.doubt = None;
            }
        }
    }

    fn serve(&mut self) {
        if let Some(server) = self.ready_server() {
            server.misses = 0;
        }
        self.life();
    }

    pub fn input(&mut self) {
        if let Some(server) = self.ready_server() {
            server.since_input = Some(0);
        }
    }

    /// Of a server that was ready before it.
    pub fn output(&mut self) {
        let echo = self.times.echo;
        if let Some(server) = self.ready_server()
            && server.since_input.is_none_or(|since| since >= echo)
        {
            server.since_sign = Some(0);
        }
    }

    pub fn measured(&mut self, sample: Sample) {
        let Times { timeout, interval, .. } = self.times;
        let has_calls = !self.timed_calls().is_empty();
        let server = self.server.as_mut().expect("only a server is measured");
        let doubt = server.doubt.as_mut().expect("only one in doubt");
        doubt.to_measure = interval;
        let Some(last) = doubt.last.replace(sample) else {
            if sample.used.is_none() {
                server.since_sign = Some(0);
            }
            return;
        };
        let used = sample.used.zip(last.used).map_or(0, |(now, before)| now - before);
        let is_busy = used >= (sample.at - last.at) * 50;
        if is_busy {
            server.since_sign = Some(0);
        }
        match (server.since_sign.is_some_and(|since| since < timeout), doubt.to_spare) {
            _ if server.misses == 0 && has_calls => _ = self.reached.insert("spared for a call"),
            (true, 1..) => {
                _ = self.reached.insert(if is_busy {
                    "spared for work"
                } else {
                    "spared for output"
                })
            }
            (true, 0) => self.stop("busy for too long"),
            (false, _) if server.misses >= 3 => self.stop("missed three"),
            (false, _) => self.stop("frozen"),
        }
    }

    /// With more than the client can take.
    pub fn answer_at_length(&mut self, number: usize) {
        self.serve();
        self.restarts = 0;
        self.fail(number, "--max-answer");
        self.calls[number].has_failed = false;
        self.calls[number].is_abandoned = false;
    }

    pub fn answer(&mut self, number: usize) {
        self.serve();
        let call = &mut self.calls[number];
        if !std::mem::take(&mut call.is_open) {
            self.reached.insert("late answer");
            return;
        }
        let has_notice = call.method == Method::Tool && std::mem::take(&mut self.has_lost_state);
        self.heard.push(Heard::Answer { id: call.id, call: number, has_notice });
        self.reached.extend(has_notice.then_some("notice"));
        match call.method {
            Method::Initialize => (self.has_handshake, self.has_lost_state) = (true, false),
            Method::Tool => self.restarts = 0,
            Method::List | Method::Listen => {}
        }
    }

    pub fn garble(&mut self, call: usize) {
        self.life();
        if self.calls[call].is_open {
            self.serve();
            self.fail(call, "server's answer is");
        }
    }

    pub fn progress(&mut self, number: usize) {
        let call = &mut self.calls[number];
        (call.unheard, call.silence) = (0, 0);
        self.heard.extend((!call.has_failed).then_some(Heard::Progress(number)));
        if call.is_open || (call.is_abandoned && call.age < self.times.max_time) {
            self.serve();
        }
    }

    pub fn acknowledge(&mut self, call: usize) {
        if !std::mem::replace(&mut self.calls[call].is_acknowledged, true) {
            self.heard.push(Heard::Acknowledged(self.calls[call].id));
        }
        self.life();
    }

    pub fn replayed(&mut self) {
        self.server.iter_mut().for_each(|server| server.is_replaying = false);
        self.heard.push(Heard::ToolsChanged(None));
        self.reached.insert("replayed");
        self.life();
    }

    /// Tells whether there was room for it.
    pub fn ask(&mut self, method: &'static str) -> bool {
        let has_room = self.open_questions().len() < self.max_open;
        if has_room {
            self.heard.push(Heard::Question(self.questions.len()));
            self.questions.push(Question {
                is_open: true,
                is_owed_an_answer: false,
                method,
                calls: self.timed_calls(),
                age: 0,
            });
        }
        has_room
    }

    pub fn reply(&mut self, question: usize) {
        let question = &mut self.questions[question];
        question.is_owed_an_answer |= std::mem::take(&mut question.is_open);
    }

    pub fn withdraw(&mut self, question: usize) {
        self.questions[question].is_open = false;
        self.heard.push(Heard::Withdrawn(question));
    }

    pub fn expect_exit(&mut self) {
        self.server.iter_mut().for_each(|server| _ = server.to_exit.get_or_insert(GRACE));
    }

    pub fn stop(&mut self, why: &'static str) {
        if let Some(server) = self.server.as_mut().filter(|it| !it.is_stopped) {
            (server.is_stopped, server.has_input) = (true, false);
            self.actions.push(Action::Stop);
            self.reached.insert(why);
        }
    }

    pub fn leave(&mut self) {
        self.expect_exit();
        if !std::mem::replace(&mut self.is_leaving, true) && self.server.is_none() {
            self.to_restart = None;
            self.actions.push(Action::Exit);
            self.open_calls().into_iter().for_each(|call| self.fail(call, "did not reach"));
        }
    }

    pub fn was_not_read(&mut self, call: Option<usize>) {
        if let Some(call) = call {
            self.calls[call].server = None;
            self.reached.insert("left in the pipe");
        }
    }

    pub fn server_ended(&mut self) {
        let Some(server) = self.server.take() else { return };
        if server.age >= SETTLED && server.to_start.is_none() {
            self.reached.extend((self.restarts > 1).then_some("settled"));
            self.restarts = 0;
        }
        self.to_restart = BACKOFF.get(self.restarts).copied().filter(|_| !self.is_leaving);
        self.restarts += 1;
        self.actions.extend(self.is_leaving.then_some(Action::Exit));
        self.has_lost_state |= server.is_ready;
        self.open_questions().into_iter().for_each(|question| self.withdraw(question));
        self.questions.iter_mut().for_each(|question| question.is_owed_an_answer = false);
        for number in self.open_calls() {
            let Call { id, is_acknowledged, server: sent_to, .. } = self.calls[number];
            if is_acknowledged && self.to_restart.is_some() {
                if server.is_ready {
                    self.heard.push(Heard::ToolsChanged(Some(id)));
                }
                self.calls[number].server = None;
                self.reached.insert("subscription repeated");
                continue;
            }
            match (sent_to, server.is_ready, self.to_restart) {
                (None, true, Some(_)) => _ = self.reached.insert("kept for the next"),
                _ if !self.is_leaving && self.to_restart.is_none() => self.fail(number, "given up"),
                (None, ..) => self.fail(number, "did not reach"),
                (Some(_), ..) => self.fail(number, "is not repeated"),
            }
        }
        for call in &mut self.calls {
            (call.may_be_sent, call.is_owed_a_cancel) = (call.is_open, false);
        }
        self.do_what_is_due();
    }

    /// Follows each input. A queue that is full also calls for an answer.
    pub fn settle(&mut self, is_queue_full: bool) {
        let is_asked = is_queue_full || !self.open_calls().is_empty();
        if let Some(server) = self.server.as_mut().filter(|it| is_asked && !it.is_ready) {
            server.to_start.get_or_insert(self.times.startup);
        }
        if is_queue_full {
            self.doubt(self.times.timeout, 0);
        }
    }

    /// Whether any of these calls may wait for a person.
    fn waits_for_a_person(&self, calls: &[usize]) -> bool {
        let mut for_a_person =
            self.questions.iter().filter(|it| it.is_open && it.method == "elicitation/create");
        for_a_person
            .any(|it| it.calls.is_empty() || it.calls.iter().any(|call| calls.contains(call)))
    }

    pub fn tick(&mut self, is_backed_up: bool) {
        let is_paused = is_backed_up || self.waits_for_a_person(&self.timed_calls());
        self.reached.extend(is_backed_up.then_some("backed up"));
        let own = Ticks::from(!is_paused);
        let is_ready = self.server.as_ref().is_some_and(|server| server.is_ready);
        for call in &mut self.calls {
            call.age += 1;
            call.unheard += own;
            call.silence = if is_ready { call.silence + own } else { 0 };
        }
        self.questions.iter_mut().for_each(|question| question.age += 1);
        let count_down =
            |left: &mut Option<Ticks>, by| *left = left.map(|it| it.saturating_sub(by));
        count_down(&mut self.to_restart, 1);
        if let Some(server) = &mut self.server {
            server.age += 1;
            count_down(&mut server.to_exit, 1);
            count_down(&mut server.to_start, own);
            server.since_miss = server.since_miss.map(|since| since + 1);
            server.since_input = server.since_input.map(|since| since + 1);
            server.since_sign = server.since_sign.map(|since| since + own);
            if let Some(doubt) = &mut server.doubt {
                doubt.to_measure = doubt.to_measure.saturating_sub(own);
                doubt.to_spare = doubt.to_spare.saturating_sub(1);
            }
        }
        if let Some(call) = self.held.take() {
            self.answer(call);
        }
        self.time_out_requests();
        self.do_what_is_due();
    }

    fn time_out_requests(&mut self) {
        let Times { timeout, max_time, follows_opencode, .. } = self.times;
        let mut youngest = None;
        for number in self.open_calls() {
            let call = &mut self.calls[number];
            let why = match call.method {
                Method::Listen => continue,
                _ if call.silence >= timeout => "--timeout",
                _ if call.unheard >= timeout && follows_opencode => {
                    self.reached.insert("the start counted");
                    "--timeout"
                }
                _ if call.age >= max_time => "(--max-time)",
                _ => continue,
            };

            call.is_owed_a_cancel = call.server.is_some() && call.method != Method::Initialize;
            self.reached.extend(call.server.is_none().then_some("taken back"));
            let age = call.age;
            self.fail(number, why);
            if !self.waits_for_a_person(&[number]) {
                self.miss(age);
            }
            youngest = Some(age);
        }
        if let Some(age) = youngest {
            self.doubt(0, age);
        }
        for question in self.open_questions() {
            if self.questions[question].age >= max_time {
                self.withdraw(question);
                self.questions[question].is_owed_an_answer = true;
                self.reached.insert("question timed out");
            }
        }
    }

    fn do_what_is_due(&mut self) {
        match self.server {
            None if self.to_restart.take_if(|left| *left == 0).is_some() => {
                let is_replaying = self.has_handshake;
                let to_start =
                    (is_replaying || self.knows_the_revision).then_some(self.times.startup);
                self.server =
                    Some(Server { is_replaying, has_input: true, to_start, ..Server::default() });
                self.calls.iter_mut().for_each(|call| call.silence = 0);
                self.servers_started += 1;
                self.actions.push(Action::Start);
            }
            Some(Server { to_exit: Some(0), .. }) => self.stop("outlasted the grace"),
            Some(Server { to_exit: None, to_start: Some(0), .. }) => self.stop("never started"),
            Some(Server {
                to_exit: None,
                is_stopped: false,
                doubt: Some(Doubt { to_measure: 0, .. }),
                ..
            }) => {
                self.actions.push(Action::Measure);
            }
            _ => {}
        }
    }
}
