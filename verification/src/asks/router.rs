//! The shipped router, in step with the oracle, and seen only through its frames.
//!
//! Even seats run an unwedge client and odd seats a pi client. Half of each kind leave by
//! `unregister`, and the others just drop their connection, as at their death. A tick is a second.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use unwedge_core::{Ending, Instant};
use unwedge_protocol::broker::Config;
use unwedge_protocol::frame::Dialect;

use super::observed::{
    Heard, News, as_shown, cycle_of, dialect_of, is_unwedge_client, listen, state_of,
};
use super::state::members;
use super::{
    Action, Checked, Oracle, POOLS, PoolNo, Rig, Seat, Step, Ticks, Verdict, Wait, WaitNo,
    assertions,
};
use crate::broker::{Client, World, lease, register, send};

/// The timeout of a pi client's asks, which name none.
const PI_TIMEOUT: Ticks = 20;
/// How long a pi asker waits for a pi target whose connection has dropped.
const RECONNECT_WINDOW: Ticks = 3;

/// A router with a client for each seat, and one more that asks for the graph.
#[derive(Debug)]
pub struct RouterRig {
    oracle: Oracle,
    world: World,
    clients: Vec<Client>,
    seats: BTreeMap<Client, Seat>,
    observer: Client,
    sent: usize,
    /// For each wait, the seat that declared it. An ask has none.
    declarers: Vec<Option<Seat>>,
    /// The asks whose reply would not be late, with their deadlines. These outlast the edges.
    answerable: BTreeMap<WaitNo, Ticks>,
    /// When the reconnect window of each seat ends.
    window_ends: BTreeMap<Seat, Ticks>,
    /// What clients should hear in this step.
    due: Vec<News>,
    /// What disconnected clients should hear on their return.
    mail: Vec<News>,
    ended: Vec<(WaitNo, Ending)>,
    granted: Vec<WaitNo>,
}

impl Rig for RouterRig {
    fn new(seats: usize) -> Self {
        let ask_timeout = Duration::from_secs(PI_TIMEOUT);
        let mut world = World::new(Config { ask_timeout, ..Config::default() });
        let observer = world.connect(Dialect::Unwedge);
        world.write_frame(observer, &register("observer", Dialect::Unwedge));

        let mut rig = Self {
            oracle: Oracle::new(seats),
            world,
            clients: vec![0; seats],
            seats: BTreeMap::new(),
            observer,
            sent: 0,
            declarers: Vec::new(),
            answerable: BTreeMap::new(),
            window_ends: BTreeMap::new(),
            due: Vec::new(),
            mail: Vec::new(),
            ended: Vec::new(),
            granted: Vec::new(),
        };
        for seat in 0..seats {
            rig.connect(seat);
        }
        rig
    }

    fn oracle(&self) -> &Oracle {
        &self.oracle
    }

    fn step(&mut self, action: Action) -> Checked {
        if let Action::Advance { ticks } = action {
            self.world.advance(Duration::from_secs(ticks));
            return Checked {
                action,
                step: self.oracle.apply(action),
                how: Vec::new(),
                through_a_task: false,
            };
        }
        self.expect_what_is_due();
        let (action, verdict, answered) = self.perform(action);
        self.world.write_frame(self.observer, &json!({"type": "graph", "requestId": "g"}));
        let mut heard = listen(&mut self.world, &self.seats);

        assert_eq!(heard.verdicts.len(), usize::from(answered.is_some()), "{:?}", heard.verdicts);
        let mut how = Vec::new();
        if let (Some(expected), Some((found, frame))) = (answered, heard.verdicts.pop()) {
            assertions::verdict(found, expected);
            if found == Verdict::Deadlock {
                let cycle;
                (cycle, how) = cycle_of(&frame);
                assertions::real_cycle(&self.oracle, action, &cycle, &how);
            }
        }
        self.check_state(&heard.graph);
        heard.news.sort_unstable();
        self.due.sort_unstable();
        assert_eq!(heard.news, std::mem::take(&mut self.due), "clients heard the wrong outcomes");
        let ended = std::mem::take(&mut self.ended);
        let granted = std::mem::take(&mut self.granted);
        Checked { action, step: Step { verdict, ended, granted }, how, through_a_task: false }
    }

    fn assert_empty(self) {
        self.world.assert_nothing_remains();
    }
}

impl RouterRig {
    fn connect(&mut self, seat: Seat) {
        self.clients[seat] = self.world.connect(dialect_of(seat));
        self.seats.insert(self.clients[seat], seat);
        self.world.lock_lease(lease(self.clients[seat]));
        self.write_frame(seat, &register(&seat.to_string(), dialect_of(seat)));
    }

    fn write_frame(&mut self, seat: Seat, frame: &Value) {
        self.world.write_frame(self.clients[seat], frame);
    }

    fn expect_what_is_due(&mut self) {
        let now = self.oracle.now();
        self.expect(Action::Timer, &[]);
        self.answerable.retain(|_, due| *due > now);
        for (seat, _) in self.window_ends.clone().into_iter().filter(|&(_, end)| end <= now) {
            self.window_ends.remove(&seat);
            self.expect(Action::Leave { seat }, &[]);
        }
    }

    /// Gives an action to the oracle, and notes who should hear of the waits that it ends.
    fn expect(&mut self, action: Action, spared: &[WaitNo]) -> Verdict {
        let step = self.oracle.apply_sparing(action, spared);
        for &(wait, ending) in &step.ended {
            let (from, to) = self.oracle.ends(wait);
            let hearer = self.declarers[wait].unwrap_or(from);
            match ending {
                Ending::TimedOut if is_unwedge_client(from) => {
                    self.due.push((from, wait, Heard::TimedOut));
                }
                Ending::TargetLeft if hearer == from => self.due.push((from, wait, Heard::Left)),
                Ending::WaiterLeft if hearer == to && to != from => {
                    self.due.push((to, wait, Heard::Left));
                }
                _ => {}
            }
        }
        for &claim in &step.granted {
            let (holder, _) = self.oracle.ends(claim);
            self.due.push((holder, claim, Heard::Granted));
        }
        self.granted.extend(step.granted);
        self.ended.extend(step.ended);
        step.verdict
    }

    /// Says the nearest thing to `action` that the protocol can. Returns that, the oracle's verdict
    /// on it, and the verdict that a frame should bring.
    fn perform(&mut self, action: Action) -> (Action, Verdict, Option<Verdict>) {
        let present = |seat| self.oracle.is_present(seat);
        let able = |seat| present(seat) && is_unwedge_client(seat);
        match action {
            Action::Join { seat } if !present(seat) => {
                self.connect(seat);
                self.window_ends.remove(&seat);
                self.due.extend(self.mail.extract_if(.., |&mut (owner, ..)| owner == seat));
                (action, self.expect(action, &[]), None)
            }
            Action::Leave { seat } | Action::Reconnect { seat, .. } if present(seat) => {
                let spared = self.disconnect(seat, action);
                let action = match action {
                    Action::Reconnect { .. } => Action::Reconnect { seat, spare: false },
                    leave => leave,
                };
                (action, self.expect(action, &spared), None)
            }
            Action::Ask { from, to, timeout } if present(from) => {
                self.post(from, to, None, Some(timeout))
            }
            Action::Reply { by, wait } if present(by) => {
                self.post(by, self.oracle.ends(wait).0, Some(wait), None)
            }
            Action::ReplyAndAsk { by, wait, timeout } if present(by) => {
                self.post(by, self.oracle.ends(wait).0, Some(wait), Some(timeout))
            }
            Action::Declare { from, to } => {
                let sides = [(from, "to", to), (to, "from", from)];
                let able = sides.into_iter().find(|&(seat, ..)| able(seat));
                let Some((seat, field, other)) = able else { return self.perform(Action::Timer) };
                let frame = json!({"type": "declare_wait", field: other.to_string()});
                let verdict = self.declare(seat, action, frame);
                (action, verdict, Some(verdict))
            }
            Action::Cancel { by, wait } if present(by) => {
                let (from, _) = self.oracle.ends(wait);
                let id = wait.to_string();
                match self.declarers[wait] {
                    Some(declarer) if by == from => {
                        self.write_frame(declarer, &json!({"type": "end_wait", "waitId": id}));
                    }
                    _ => self.write_frame(by, &json!({"type": "cancel_ask", "messageId": id})),
                }
                self.answerable.retain(|&ask, _| (ask, by) != (wait, from));
                (action, self.expect(action, &[]), None)
            }
            Action::AskReleased { from, to, timeout } if able(from) => {
                let id = self.oracle.admitted();
                let mut frame = send(&to.to_string(), &id.to_string(), "");
                frame["message"]["expectsReply"] = true.into();
                frame["timeoutMs"] = (timeout * 1000).into();
                frame["released"] = true.into();
                self.write_frame(from, &frame);
                let verdict = self.expect(action, &[]);
                if verdict == Verdict::Admitted {
                    self.asked(to, id, timeout);
                }
                (action, verdict, Some(verdict))
            }
            Action::Block { by, wait } if able(by) => {
                let frame =
                    json!({"type": "block_ask", "waitId": "block", "messageId": wait.to_string()});
                self.write_frame(by, &frame);
                let verdict = self.expect(action, &[]);
                (action, verdict, Some(verdict))
            }
            Action::DeclareAny { from, among } if able(from) => {
                let to = Vec::from_iter(members(among).map(|seat| seat.to_string()));
                let verdict = self.declare(from, action, json!({"type": "declare_any", "to": to}));
                (action, verdict, Some(verdict))
            }
            Action::Acquire { by, pool, timeout } if able(by) => self.acquire(by, pool, timeout),
            Action::Release { by, wait } if able(by) => {
                self.write_frame(
                    by,
                    &json!({"type": "release_ask", "messageId": wait.to_string()}),
                );
                (action, self.expect(action, &[]), None)
            }
            _ => {
                self.world.fire_timer();
                (Action::Timer, Verdict::Done, None)
            }
        }
    }

    /// Has `seat` make a wait that is no ask, under the next number.
    fn declare(&mut self, seat: Seat, action: Action, mut frame: Value) -> Verdict {
        frame["waitId"] = self.oracle.admitted().to_string().into();
        self.write_frame(seat, &frame);
        let verdict = self.expect(action, &[]);
        self.declarers.resize(self.oracle.admitted(), Some(seat));
        verdict
    }

    fn acquire(
        &mut self,
        by: Seat,
        pool: PoolNo,
        timeout: Option<Ticks>,
    ) -> (Action, Verdict, Option<Verdict>) {
        let action = Action::Acquire { by, pool, timeout };
        let number = self.oracle.admitted();
        let mut frame = json!({"type": "acquire", "pool": POOLS[pool].0, "slots": POOLS[pool].1});
        frame["lease"] = json!(lease(self.clients[by]));
        if let Some(ticks) = timeout {
            frame["timeoutMs"] = (ticks * 1000).into();
        }
        let verdict = self.declare(by, action, frame);

        let last_claim = self.oracle.state().claims.last();
        let is_held = last_claim.is_some_and(|claim| claim.deadline.is_none());
        match verdict {
            Verdict::NoSlot => self.due.push((by, number, Heard::TimedOut)),
            Verdict::Admitted if is_held => self.due.push((by, number, Heard::Granted)),
            _ => {}
        }
        // Any other result of a claim is heard as news.
        let answer = if verdict == Verdict::Deadlock { Some(verdict) } else { None };
        (action, verdict, answer)
    }

    /// Notes an ask that was admitted.
    fn asked(&mut self, to: Seat, number: WaitNo, timeout: Ticks) {
        self.declarers.push(None);
        self.answerable.insert(number, self.oracle.now() + timeout);
        self.due.push((to, number, Heard::Asked));
    }

    /// Ends a seat's connection, and returns the waits on it that should go on.
    fn disconnect(&mut self, seat: Seat, action: Action) -> Vec<WaitNo> {
        let replaced = matches!(action, Action::Reconnect { spare: true, .. });
        let leaves = matches!(action, Action::Leave { .. });
        let for_good = leaves && seat % 4 < 2;
        self.world.unlock_lease(lease(self.clients[seat]));
        if for_good {
            self.write_frame(seat, &json!({"type": "unregister"}));
        }
        if !replaced {
            self.world.shut_down(self.clients[seat]);
        }
        let inbound = self.oracle.open().iter().filter(|wait| wait.to == seat && !for_good);
        let goes_on = |wait: &&Wait| match self.declarers[wait.number] {
            Some(declarer) => replaced && declarer != seat,
            None => !replaced && !is_unwedge_client(seat) && !is_unwedge_client(wait.from),
        };
        let spared: Vec<_> = inbound.filter(goes_on).map(|wait| wait.number).collect();
        if !leaves {
            self.connect(seat);
        } else if !spared.is_empty() {
            self.window_ends.insert(seat, self.oracle.now() + RECONNECT_WINDOW);
        }
        spared
    }

    /// Sends an ask, a reply, or both in one.
    fn post(
        &mut self,
        from: Seat,
        to: Seat,
        answers: Option<WaitNo>,
        timeout: Option<Ticks>,
    ) -> (Action, Verdict, Option<Verdict>) {
        let timeout =
            timeout.map(|ticks| if is_unwedge_client(from) { ticks.max(1) } else { PI_TIMEOUT });
        let number = self.oracle.admitted();
        self.sent += 1;
        let id = timeout.map_or(format!("reply {}", self.sent), |_| number.to_string());
        let mut frame = send(&to.to_string(), &id, "");
        frame["message"]["expectsReply"] = timeout.is_some().into();
        if let Some(ask) = answers {
            frame["message"]["replyTo"] = ask.to_string().into();
        }
        if let Some(ticks) = timeout
            && is_unwedge_client(from)
        {
            frame["timeoutMs"] = (ticks * 1000).into();
        }
        self.write_frame(from, &frame);

        let is_open = self.oracle.open().iter().any(|wait| Some(wait.number) == answers);
        let rightful = answers
            .is_none_or(|ask| self.declarers[ask].is_none() && self.oracle.ends(ask).1 == from);
        // On the wire, the right to reply outlasts the edge, and a late reply may still ask.
        let action = match (answers, timeout) {
            (Some(wait), None) => Action::Reply { by: from, wait },
            (Some(wait), Some(timeout)) if is_open || !rightful => {
                Action::ReplyAndAsk { by: from, wait, timeout }
            }
            (_, timeout) => Action::Ask { from, to, timeout: timeout.unwrap_or_default() },
        };
        let verdict = self.expect(action, &[]);
        let answer = match verdict {
            _ if !rightful => Verdict::WrongSession,
            Verdict::NotOpen => Verdict::Done,
            verdict => verdict,
        };
        if let (Verdict::Admitted, Some(ticks)) = (answer, timeout) {
            self.asked(to, number, ticks);
        }
        if let (Verdict::Admitted | Verdict::Done, Some(ask)) = (answer, answers) {
            let is_on_time = self.answerable.remove(&ask).is_some();
            let heard = if is_on_time { Heard::Reply } else { Heard::LateReply };
            let queue = if self.oracle.is_present(to) { &mut self.due } else { &mut self.mail };
            queue.push((to, ask, heard));
        }
        (action, verdict, Some(answer))
    }

    fn check_state(&self, graph: &Value) {
        let oracle = &self.oracle;
        let now = oracle.now();
        let state = state_of(graph, now);
        assertions::nobody_stuck(&state);
        assertions::slots_add_up(&state, false);
        assertions::same_state(&state, &as_shown(oracle.state()));

        let timer = self.world.router.poll_timeout().map(|due| due.duration_since(Instant::ZERO));
        let queued = oracle.state().claims.iter().filter_map(|claim| claim.deadline.as_ref());
        let deadlines = self.answerable.values().chain(self.window_ends.values()).chain(queued);
        let mut timer = timer.map(|due| due.as_secs());
        // Mail is looked over each minute.
        if !self.mail.is_empty() {
            assert!(timer.is_some_and(|due| due <= now + 60), "mail would never expire");
            timer = deadlines.clone().copied().min().filter(|&first| timer <= Some(first));
        }
        assertions::earliest_timer(timer, deadlines.copied());
    }
}
