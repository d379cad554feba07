//! What the clients say.

use std::time::Duration;

use serde_json::{Value, json};

use super::action::{Act, Action, Exit, Kind, Style, Who, mark};
use super::{Conn, Letter, Reached, Request, Traffic};
use crate::broker::{Client, register, send};

impl Traffic {
    pub(super) fn perform(&mut self, action: Action, reached: &mut Reached) {
        match action {
            Action::Connect { who, kind, eligible } => _ = self.connect(who, kind, eligible),
            Action::By(who, act) => {
                let kind = [Kind::Stock, Kind::Ours][self.step % 2];
                let newest = self.conns.iter().rposition(|conn| conn.who == who);
                let open = newest.filter(|&client| self.world.is_open(client));
                let client = open.unwrap_or_else(|| self.connect(who, kind, true));
                self.act(client, act);
            }
            Action::Job { lane, fail } => self.world.finish_job(lane, fail),
            Action::Seconds { count, timer } => {
                self.world.advance(Duration::from_secs(count));
                if timer {
                    self.world.fire_timer();
                }
            }
            Action::Crash => {
                self.world.crash();
                self.conns.iter_mut().for_each(|conn| conn.ended = true);
                self.last_crash = self.step;
            }
            Action::Calm => return self.calm(reached),
        }
        self.listen(reached);
    }

    fn calm(&mut self, reached: &mut Reached) {
        self.world.calm();
        self.listen(reached);
        self.assert_no_needless_close();
        let live: Vec<_> =
            (0..self.conns.len()).filter(|&client| self.world.is_open(client)).collect();
        let views: Vec<_> = live.iter().map(|&client| self.conns[client].view.clone()).collect();
        for &client in &live {
            self.act(client, Act::Acknowledge);
            self.world.write_frame(client, &json!({"type": "list", "requestId": "calm"}));
        }
        self.world.calm();
        self.listen(reached);
        for (&client, view) in live.iter().zip(views) {
            self.assert_agreement(client, view, &live);
        }
    }

    fn connect(&mut self, who: Who, kind: Kind, eligible: bool) -> Client {
        let client = self.world.connect(kind != Kind::Stock);
        let mut frame = register(&who.id(), kind != Kind::Stock);
        frame["scopeId"] = ["", "other"][who.scope].into();
        frame["oneShot"] = (kind == Kind::OneShot).into();
        let eligible = eligible && kind != Kind::OneShot;
        frame["session"]["extensions"] = capabilities(eligible);
        frame["session"]["name"] = who.name().into();
        frame["session"]["model"] = mark(who.scope).into();
        frame["session"]["pid"] = client.into();
        self.conns.push(Conn { who, kind, eligible, opened: self.step, ..Conn::default() });
        self.world.write_frame(client, &frame);
        client
    }

    fn act(&mut self, client: Client, act: Act) {
        let (conn, step) = (&mut self.conns[client], self.step);
        let marked = format!("{} {step}", mark(conn.who.scope));
        let frame = match act {
            Act::Send { to, style } => {
                return self.send(client, to, |this, letter| this.style(letter, style));
            }
            Act::Reply { back } => {
                let is_ask =
                    |&&id: &&usize| self.letters[id].frame["message"]["expectsReply"] == true;
                let Some(&ask) = conn.inbox.iter().rev().filter(is_ask).nth(back) else { return };
                let asker = &self.conns[self.letters[ask].sender];
                let (to, id) = (asker.who, asker.id.clone().unwrap_or(asker.who.id()));
                return self.send(client, to, |_, letter| {
                    letter.frame["to"] = id.into();
                    letter.frame["message"]["replyTo"] = ask.to_string().into();
                });
            }
            Act::Resend { back } => {
                // A new broker does not know what the last one delivered.
                let known = |&id: &usize| self.letters[id].first_sent > self.last_crash;
                return self.own(client, back).filter(known).map_or((), |id| self.post(client, id));
            }
            Act::Supersede { back } => {
                let Some(old) = self.own(client, back) else { return };
                self.letters[old].doubted = true;
                return self.send(client, self.letters[old].to, |_, letter| {
                    letter.supersedes = Some(old);
                    letter.frame["message"]["supersedes"] = old.to_string().into();
                });
            }
            Act::Cancel { back } => {
                let Some(id) = self.own(client, back) else { return };
                self.letters[id].doubted = true;
                self.conns[client].awaited.push_back(Request::Cancel(id));
                json!({"type": "cancel_message", "messageId": id.to_string()})
            }
            Act::Receipt { back } => {
                // Also for messages that went to someone else.
                let id = self.letters.len().saturating_sub(back + 1).to_string();
                let receipt = json!({"messageId": id, "timestamp": 0, "status": "injected", "detail": marked});
                json!({"type": "message_receipt", "receipt": receipt})
            }
            Act::Acknowledge => {
                let acks = conn
                    .unacknowledged
                    .drain(..)
                    .map(|id| json!({"type": "mail_ack", "mailId": id}));
                return acks.for_each(|ack| self.world.write_frame(client, &ack));
            }
            Act::Presence => json!({"type": "presence", "status": conn.status.insert(marked)}),
            Act::List { eligible } => {
                conn.eligible = eligible && conn.kind != Kind::OneShot;
                json!({"type": "extension_capabilities_update", "extensions": capabilities(conn.eligible)})
            }
            Act::Publish { to_owner } => {
                let audience = if to_owner { "owner" } else { "capable" };
                let payload = json!({"mark": marked, "audience": audience});
                json!({"type": "extension_publish", "namespace": "ns", "audience": audience, "payload": payload})
            }
            Act::Commit => json!({
                "type": "extension_state_commit", "namespace": "ns", "payload": marked,
                "ownerEpoch": conn.owner["ownerEpoch"], "expectedRevision": conn.revision,
            }),
            Act::Stall(stalled) => return self.world.stall(client, stalled),
            Act::Leave(exit) => {
                conn.ended = true;
                if let Exit::Unregister = exit {
                    self.world.write_frame(client, &json!({"type": "unregister"}));
                }
                return self.world.hang_up(client, matches!(exit, Exit::Killed));
            }
        };
        self.world.write_frame(client, &frame);
    }

    /// One of the latest messages from this client's session, on any of its connections.
    fn own(&self, client: Client, back: usize) -> Option<usize> {
        let own = |&id: &usize| self.is_same_session(self.letters[id].sender, client);
        (0..self.letters.len()).rev().filter(own).nth(back)
    }

    pub(super) fn is_same_session(&self, one: Client, other: Client) -> bool {
        let lasting =
            |client: Client| Some(&self.conns[client]).filter(|conn| conn.kind != Kind::OneShot);
        one == other || lasting(one).zip(lasting(other)).is_some_and(|(a, b)| a.who == b.who)
    }

    fn style(&self, letter: &mut Letter, style: Style) {
        match style {
            Style::Plain => {}
            Style::ByName => letter.frame["to"] = letter.to.name().to_uppercase().into(),
            Style::Durable => letter.frame["durable"] = true.into(),
            Style::Ask => letter.frame["message"]["expectsReply"] = true.into(),
            Style::Exact => {
                let known = |conn: &Conn| conn.who == letter.to && conn.epoch.is_some();
                let Some(client) = self.conns.iter().rposition(known) else { return };
                letter.exactly = Some(client);
                letter.frame["targetId"] = letter.to.id().into();
                letter.frame["targetEpoch"] = self.conns[client].epoch.clone().into();
            }
        }
    }

    fn send(&mut self, sender: Client, to: Who, finish: impl FnOnce(&Self, &mut Letter)) {
        let id = self.letters.len();
        let frame = send(&to.id(), &id.to_string(), &format!("{} #{id}#", mark(to.scope)));
        let mut letter = Letter { frame, sender, to, first_sent: self.step, ..Letter::default() };
        finish(self, &mut letter);
        self.letters.push(letter);
        self.post(sender, id);
    }

    fn post(&mut self, client: Client, id: usize) {
        self.letters[id].sends += 1;
        self.conns[client].awaited.push_back(Request::Send(id));
        self.world.write_frame(client, &self.letters[id].frame);
    }
}

fn capabilities(eligible: bool) -> Value {
    json!([{"namespace": "ns", "ownerEligible": eligible}])
}
