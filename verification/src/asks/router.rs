//! The shipped router, in step with the oracle, and seen only through its frames.
//!
//! Even seats run our client and odd seats a stock one. Half of each kind leave by `unregister`,
//! and the others just drop their connection, as at their death. A tick is a second.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use unwedge_core::{Ending, Instant};
use unwedge_protocol::broker::Config;

use super::observed::{Heard, News, as_shown, cycle_of, is_ours, listen, state_of};
use super::state::members;
use super::{
    Action, Checked, Oracle, POOLS, PoolNo, Rig, Seat, Step, Ticks, Verdict, Wait, WaitNo,
    assertions,
};
use crate::broker::{Client, World, lease, register, send};

const STOCK_TIMEOUT: Ticks = 20;
/// How long a stock asker waits for a stock target whose connection has dropped.
const GRACE: Ticks = 3;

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
    graces: BTreeMap<Seat, Ticks>,
    /// What clients should hear in this step, and on their return.
    due: Vec<News>,
    mail: Vec<News>,
    ended: Vec<(WaitNo, Ending)>,
    granted: Vec<WaitNo>,
}

impl Rig for RouterRig {
    fn new(seats: usize) -> Self {
        let ask_timeout = Duration::from_secs(STOCK_TIMEOUT);
        let mut world = World::new(Config { ask_timeout, ..Config::default() });
        let observer = world.connect(true);
        world.write_frame(observer, &register("observer", true));
        let (oracle, clients) = (Oracle::new(seats), vec![0; seats]);
        let (seats, sent, declarers, answerable, graces, due, mail, ended, granted) =
            Default::default();
        let mut rig = Self {
            oracle,
            world,
            clients,
            seats,
            observer,
            sent,
            declarers,
            answerable,
            graces,
            due,
            mail,
            ended,
            granted,
        };
        (0..rig.oracle.seats()).for_each(|seat| rig.connect(seat));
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
        let (ended, granted) = (std::mem::take(&mut self.ended), std::mem::take(&mut self.granted));
        Checked { action, step: Step { verdict, ended, granted }, how, through_a_task: false }
    }

    fn assert_empty(self) {
        self.world.assert_nothing_remains();
    }
}

impl RouterRig {
    fn connect(&mut self, seat: Seat) {
        self.clients[seat] = self.world.connect(is_ours(seat));
        self.seats.insert(self.clients[seat], seat);
        self.world.set_lease(lease(self.clients[seat]), true);
        self.write_frame(seat, &register(&seat.to_string(), is_ours(seat)));
    }

    fn write_frame(&mut self, seat: Seat, frame: &Value) {
        self.world.write_frame(self.clients[seat], frame);
    }

    fn expect_what_is_due(&mut self) {
        let now = self.oracle.now();
        self.expect(Action::Timer, &[]);
        self.answerable.retain(|_, due| *due > now);
        for (seat, _) in self.graces.clone().into_iter().filter(|&(_, end)| end <= now) {
            self.graces.remove(&seat);
            self.expect(Action::Leave { seat }, &[]);
        }
    }

    /// Gives an action to the oracle, and notes who should hear of the waits that it ends.
    fn expect(&mut self, action: Action, spared: &[WaitNo]) -> Verdict {
        let step = self.oracle.apply_sparing(action, spared);
        for &(wait, ending) in &step.ended {
            let (from, to) = self.oracle.ends(wait);
            let hearer = self.declarers[wait].unwrap_or(from);
            self.due.extend(match ending {
                Ending::TimedOut if is_ours(from) => Some((from, wait, Heard::TimedOut)),
                Ending::TargetLeft if hearer == from => Some((from, wait, Heard::Left)),
                Ending::WaiterLeft if hearer == to && to != from => Some((to, wait, Heard::Left)),
                _ => None,
            });
        }
        self.due
            .extend(step.granted.iter().map(|&it| (self.oracle.ends(it).0, it, Heard::Granted)));
        self.granted.extend(step.granted);
        self.ended.extend(step.ended);
        step.verdict
    }

    /// Says the nearest thing to `action` that the protocol can. Returns that, the oracle's verdict
    /// on it, and the verdict that a frame should bring.
    fn perform(&mut self, action: Action) -> (Action, Verdict, Option<Verdict>) {
        let present = |seat| self.oracle.is_present(seat);
        let able = |seat| present(seat) && is_ours(seat);
        match action {
            Action::Join { seat } if !present(seat) => {
                self.connect(seat);
                self.graces.remove(&seat);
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
                let (from, id) = (self.oracle.ends(wait).0, wait.to_string());
                match self.declarers[wait].filter(|_| by == from) {
                    Some(seat) => {
                        self.write_frame(seat, &json!({"type": "end_wait", "waitId": id}))
                    }
                    None => self.write_frame(by, &json!({"type": "cancel_ask", "messageId": id})),
                }
                self.answerable.retain(|&ask, _| (ask, by) != (wait, from));
                (action, self.expect(action, &[]), None)
            }
            Action::AskReleased { from, to, timeout } if able(from) => {
                let (id, ticks) = (self.oracle.admitted(), timeout);
                let mut frame = send(&to.to_string(), &id.to_string(), "");
                frame["message"]["expectsReply"] = true.into();
                (frame["timeoutMs"], frame["released"]) = ((ticks * 1000).into(), true.into());
                self.write_frame(from, &frame);
                let verdict = self.expect(action, &[]);
                (verdict == Verdict::Admitted).then(|| self.asked(to, id, ticks));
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
        let (action, number) = (Action::Acquire { by, pool, timeout }, self.oracle.admitted());
        let mut frame = json!({"type": "acquire", "pool": POOLS[pool].0, "slots": POOLS[pool].1});
        frame["lease"] = json!(lease(self.clients[by]));
        timeout.inspect(|ticks| frame["timeoutMs"] = (ticks * 1000).into());
        let verdict = self.declare(by, action, frame);
        let claims = &self.oracle.state().claims;
        self.due.extend(match (verdict, claims.last().map(|claim| claim.deadline)) {
            (Verdict::NoSlot, _) => Some((by, number, Heard::TimedOut)),
            (Verdict::Admitted, Some(None)) => Some((by, number, Heard::Granted)),
            _ => None,
        });
        (action, verdict, Some(verdict).filter(|&it| it == Verdict::Deadlock))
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
        self.world.set_lease(lease(self.clients[seat]), false);
        if for_good {
            self.write_frame(seat, &json!({"type": "unregister"}));
        }
        if !replaced {
            self.world.hang_up(self.clients[seat], false);
        }
        let inbound = self.oracle.open().iter().filter(|wait| wait.to == seat && !for_good);
        let goes_on = |wait: &&Wait| match self.declarers[wait.number] {
            Some(declarer) => replaced && declarer != seat,
            None => !replaced && !is_ours(seat) && !is_ours(wait.from),
        };
        let spared: Vec<_> = inbound.filter(goes_on).map(|wait| wait.number).collect();
        if !leaves {
            self.connect(seat);
        } else if !spared.is_empty() {
            self.graces.insert(seat, self.oracle.now() + GRACE);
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
        let timeout = timeout.map(|ticks| if is_ours(from) { ticks.max(1) } else { STOCK_TIMEOUT });
        let number = self.oracle.admitted();
        self.sent += 1;
        let id = timeout.map_or(format!("reply {}", self.sent), |_| number.to_string());
        let mut frame = send(&to.to_string(), &id, "");
        frame["message"]["expectsReply"] = timeout.is_some().into();
        if let Some(ask) = answers {
            frame["message"]["replyTo"] = ask.to_string().into();
        }
        if let Some(ticks) = timeout.filter(|_| is_ours(from)) {
            frame["timeoutMs"] = (ticks * 1000).into();
        }
        self.write_frame(from, &frame);

        let open = answers.filter(|&ask| self.oracle.open().iter().any(|wait| wait.number == ask));
        let rightful = answers
            .is_none_or(|ask| self.declarers[ask].is_none() && self.oracle.ends(ask).1 == from);
        // On the wire, the right to reply outlasts the edge, and a late reply may still ask.
        let action = match (answers, timeout) {
            (Some(wait), None) => Action::Reply { by: from, wait },
            (Some(wait), Some(timeout)) if open.is_some() || !rightful => {
                Action::ReplyAndAsk { by: from, wait, timeout }
            }
            (_, timeout) => Action::Ask { from, to, timeout: timeout.unwrap_or_default() },
        };
        let verdict = self.expect(action, &[]);
        let told = match verdict {
            _ if !rightful => Verdict::WrongSession,
            Verdict::NotOpen => Verdict::Done,
            verdict => verdict,
        };
        if let (Verdict::Admitted, Some(ticks)) = (told, timeout) {
            self.asked(to, number, ticks);
        }
        if let (Verdict::Admitted | Verdict::Done, Some(ask)) = (told, answers) {
            let heard = self.answerable.remove(&ask).map_or(Heard::LateReply, |_| Heard::Reply);
            let queue = if self.oracle.is_present(to) { &mut self.due } else { &mut self.mail };
            queue.push((to, ask, heard));
        }
        (action, verdict, Some(told))
    }

    fn check_state(&self, graph: &Value) {
        let (oracle, now) = (&self.oracle, self.oracle.now());
        let state = state_of(graph, now);
        assertions::nobody_stuck(&state);
        assertions::slots_add_up(&state, false);
        assertions::same_state(&state, &as_shown(oracle.state()));

        let timer = self.world.router.poll_timeout().map(|due| due.duration_since(Instant::ZERO));
        let queued = oracle.state().claims.iter().filter_map(|claim| claim.deadline.as_ref());
        let deadlines = self.answerable.values().chain(self.graces.values()).chain(queued);
        let mut timer = timer.map(|due| due.as_secs());
        // Mail is looked over each minute.
        if !self.mail.is_empty() {
            assert!(timer.is_some_and(|due| due <= now + 60), "mail would never expire");
            timer = deadlines.clone().copied().min().filter(|&first| timer <= Some(first));
        }
        assertions::earliest_timer(timer, deadlines.copied());
    }
}
