//! What the clients say.

use std::time::Duration;

use serde_json::{Value, json};

use super::action::{Act, Action, Agent, Exit, Kind, Style, mark};
use super::{Conn, Reached, Request, SentMessage, Traffic};
use crate::broker::{Client, register, send};

impl Traffic {
    pub(super) fn perform(&mut self, action: Action, reached: &mut Reached) {
        match action {
            Action::Connect { agent, kind, eligible } => {
                self.connect(agent, kind, eligible);
            }
            Action::By(agent, act) => {
                let kind = [Kind::Pi, Kind::Unwedge][self.step % 2];
                let client = match self.conns.iter().rposition(|conn| conn.agent == agent) {
                    Some(newest) if self.world.is_open(newest) => newest,
                    _ => self.connect(agent, kind, true),
                };
                self.act(client, act);
            }
            Action::Job { queue, fail: false } => self.world.finish_job(queue),
            Action::Job { queue, fail: true } => self.world.fail_job(queue),
            Action::Seconds { count, timer } => {
                self.world.advance(Duration::from_secs(count));
                if timer {
                    self.world.fire_timer();
                }
            }
            Action::Crash => {
                self.world.crash();
                for conn in &mut self.conns {
                    conn.ended = true;
                }
                self.last_crash = self.step;
            }
            Action::Settle => return self.settle(reached),
        }
        self.listen(reached);
    }

    fn settle(&mut self, reached: &mut Reached) {
        self.world.settle();
        self.listen(reached);
        self.assert_no_needless_close();
        let live: Vec<_> =
            (0..self.conns.len()).filter(|&client| self.world.is_open(client)).collect();
        let views: Vec<_> = live.iter().map(|&client| self.conns[client].view.clone()).collect();
        for &client in &live {
            self.act(client, Act::Acknowledge);
            self.world.write_frame(client, &json!({"type": "list", "requestId": "settle"}));
        }
        self.world.settle();
        self.listen(reached);
        for (&client, view) in live.iter().zip(views) {
            self.assert_agreement(client, view, &live);
        }
    }

    fn connect(&mut self, agent: Agent, kind: Kind, eligible: bool) -> Client {
        let client = self.world.connect(kind.dialect());
        let mut frame = register(&agent.id(), kind.dialect());
        frame["scopeId"] = ["", "other"][agent.scope].into();
        frame["oneShot"] = (kind == Kind::OneShot).into();
        let eligible = eligible && kind != Kind::OneShot;
        frame["session"]["extensions"] = capabilities(eligible);
        frame["session"]["name"] = agent.name().into();
        frame["session"]["model"] = mark(agent.scope).into();
        frame["session"]["pid"] = client.into();
        self.conns.push(Conn { agent, kind, eligible, opened: self.step, ..Conn::default() });
        self.world.write_frame(client, &frame);
        client
    }

    fn act(&mut self, client: Client, act: Act) {
        let conn = &mut self.conns[client];
        let marked = format!("{} {}", mark(conn.agent.scope), self.step);
        let frame = match act {
            Act::Send { to, style } => {
                return self.send(client, to, |this, sent| this.style(sent, style));
            }
            Act::Reply { back } => {
                let is_ask =
                    |&&id: &&usize| self.messages[id].frame["message"]["expectsReply"] == true;
                let Some(&ask) = conn.inbox.iter().rev().filter(is_ask).nth(back) else { return };
                let asker = &self.conns[self.messages[ask].sender];
                let to = asker.agent;
                let id = asker.id.clone().unwrap_or(to.id());
                return self.send(client, to, |_, sent| {
                    sent.frame["to"] = id.into();
                    sent.frame["message"]["replyTo"] = ask.to_string().into();
                });
            }
            Act::Resend { back } => {
                // A new broker does not know what the last one delivered.
                if let Some(id) = self.recent_message(client, back)
                    && self.messages[id].first_sent > self.last_crash
                {
                    self.post(client, id);
                }
                return;
            }
            Act::Supersede { back } => {
                let Some(old) = self.recent_message(client, back) else { return };
                self.messages[old].retraction_tried = true;
                return self.send(client, self.messages[old].to, |_, sent| {
                    sent.supersedes = Some(old);
                    sent.frame["message"]["supersedes"] = old.to_string().into();
                });
            }
            Act::Cancel { back } => {
                let Some(id) = self.recent_message(client, back) else { return };
                self.messages[id].retraction_tried = true;
                self.conns[client].awaited.push_back(Request::Cancel(id));
                json!({"type": "cancel_message", "messageId": id.to_string()})
            }
            Act::Receipt { back } => {
                // Also for messages that went to someone else.
                let id = self.messages.len().saturating_sub(back + 1).to_string();
                let receipt = json!({"messageId": id, "timestamp": 0, "status": "injected", "detail": marked});
                json!({"type": "message_receipt", "receipt": receipt})
            }
            Act::Acknowledge => {
                for id in conn.unacknowledged.drain(..) {
                    self.world.write_frame(client, &json!({"type": "mail_ack", "mailId": id}));
                }
                return;
            }
            Act::Presence => json!({"type": "presence", "status": conn.status.insert(marked)}),
            Act::JoinNamespace { eligible } => {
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
            Act::Stall => return self.world.stall(client),
            Act::Unstall => return self.world.unstall(client),
            Act::Leave(exit) => {
                conn.ended = true;
                if let Exit::Unregister = exit {
                    self.world.write_frame(client, &json!({"type": "unregister"}));
                }
                match exit {
                    Exit::Unregister | Exit::Shutdown => self.world.shut_down(client),
                    Exit::Killed => self.world.close(client),
                }
                return;
            }
        };
        self.world.write_frame(client, &frame);
    }

    /// One of the latest messages from this client's session, on any of its connections.
    fn recent_message(&self, client: Client, back: usize) -> Option<usize> {
        let own = |&id: &usize| self.is_same_session(self.messages[id].sender, client);
        (0..self.messages.len()).rev().filter(own).nth(back)
    }

    pub(super) fn is_same_session(&self, one: Client, other: Client) -> bool {
        let is_one_shot = |client: Client| self.conns[client].kind == Kind::OneShot;
        if is_one_shot(one) || is_one_shot(other) {
            return one == other;
        }
        self.conns[one].agent == self.conns[other].agent
    }

    fn style(&self, sent: &mut SentMessage, style: Style) {
        match style {
            Style::Plain => {}
            Style::ByName => sent.frame["to"] = sent.to.name().to_uppercase().into(),
            Style::Durable => sent.frame["durable"] = true.into(),
            Style::Ask => sent.frame["message"]["expectsReply"] = true.into(),
            Style::QuietAsk => {
                sent.frame["message"]["expectsReply"] = true.into();
                sent.frame["quiet"] = true.into();
            }
            Style::Exact => {
                let known = |conn: &Conn| conn.agent == sent.to && conn.epoch.is_some();
                let Some(client) = self.conns.iter().rposition(known) else { return };
                sent.exactly = Some(client);
                sent.frame["targetId"] = sent.to.id().into();
                sent.frame["targetEpoch"] = self.conns[client].epoch.clone().into();
            }
        }
    }

    fn send(&mut self, sender: Client, to: Agent, finish: impl FnOnce(&Self, &mut SentMessage)) {
        let id = self.messages.len();
        let frame = send(&to.id(), &id.to_string(), &format!("{} #{id}#", mark(to.scope)));
        let mut sent =
            SentMessage { frame, sender, to, first_sent: self.step, ..SentMessage::default() };
        finish(self, &mut sent);
        self.messages.push(sent);
        self.post(sender, id);
    }

    fn post(&mut self, client: Client, id: usize) {
        self.messages[id].sends += 1;
        self.conns[client].awaited.push_back(Request::Send(id));
        self.world.write_frame(client, &self.messages[id].frame);
        if self.messages[id].frame["quiet"] == true {
            self.conns[client].awaited.push_back(Request::Health);
            self.world.write_frame(client, &json!({"type": "health", "requestId": "quiet"}));
        }
    }
}

fn capabilities(eligible: bool) -> Value {
    json!([{"namespace": "ns", "ownerEligible": eligible}])
}
