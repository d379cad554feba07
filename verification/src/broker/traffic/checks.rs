//! What the clients may hear.

use serde_json::{Value, json};

use super::action::{Kind, mark};
use super::{Conn, Reached, Request, SentMessage, Traffic};
use crate::broker::{Client, items, text};

impl Traffic {
    pub(super) fn listen(&mut self, reached: &mut Reached) {
        for (client, frame) in self.world.heard() {
            let words =
                [&frame["type"], &frame["code"], &frame["delivery"], &frame["control"]["action"]];
            reached.extend(words.map(|word| text(word).to_owned()));
            let conn = &mut self.conns[client];
            let foreign = mark(1 - conn.agent.scope);
            assert!(!frame.to_string().contains(foreign), "a frame crossed scopes: {frame}");
            assert!(conn.id.is_some() || frame["type"] == "registered", "a first frame: {frame}");
            match text(&frame["type"]) {
                "registered" => conn.id = Some(text(&frame["sessionId"]).into()),
                "sessions" => conn.view = Some(items(&frame["sessions"]).to_vec()),
                "session_joined" | "presence_update" | "session_left" => conn.follow(&frame),
                "delivered" | "delivery_failed" => self.check_status(client, &frame),
                "health_ok" => self.check_quiet_ask(client, reached),
                "message" => self.check_message(client, &frame),
                "message_lost" => assert_eq!(frame["cause"], "no_mailbox", "no cause: {frame}"),
                "message_control" | "message_receipt" => {
                    self.check_control_or_receipt(client, &frame);
                }
                "extension_owner" => conn.owner = frame,
                "extension_message" if frame["payload"]["audience"] == "owner" => {
                    assert_eq!(frame["ownerId"].as_str(), conn.id.as_deref(), "not the owner");
                }
                "extension_state" => {
                    let revision = frame["revision"].as_u64().expect("a whole number");
                    assert!(revision >= conn.revision, "the state went back: {frame}");
                    conn.revision = revision;
                    let known = self.states.entry((conn.agent.scope, revision));
                    let known = known.or_insert_with(|| frame["payload"].clone());
                    assert_eq!(*known, frame["payload"], "two commits of one revision");
                }
                _ => {}
            }
        }
    }

    /// A quiet ask that has had no status by the next answer counts as accepted.
    fn check_quiet_ask(&mut self, client: Client, reached: &mut Reached) {
        if let Some(&Request::Send(id)) = self.conns[client].awaited.front() {
            assert_eq!(self.messages[id].frame["quiet"], true, "no status on {id}");
            assert_ne!(self.conns[client].kind, Kind::Pi, "no status for a pi client on {id}");
            self.check_status(client, &json!({"type": "delivered", "messageId": id.to_string()}));
            reached.insert("quiet".into());
        }
        let request = self.conns[client].awaited.pop_front();
        assert!(matches!(request, Some(Request::Health)), "an answer out of order");
    }

    /// Each request gets one status, in order, and a resend gets the first one again.
    fn check_status(&mut self, client: Client, frame: &Value) {
        let request = self.conns[client].awaited.pop_front().expect("a status on nothing");
        let (Request::Send(id) | Request::Cancel(id)) = request else {
            panic!("a second status on a quiet ask: {frame}");
        };
        assert_eq!(frame["messageId"], id.to_string(), "a status out of order");
        let sent = &mut self.messages[id];
        let queued = frame["delivery"] == "queued";
        let withdrawn = match (request, frame["type"] == "delivered") {
            (Request::Cancel(_), true) => Some(id),
            (Request::Cancel(_), false) | (Request::Health, _) => None,
            (Request::Send(_), false) => {
                let code = text(&frame["code"]);
                assert_ne!(code, "E_TARGET_BUSY", "no backlog is that long: {frame}");
                let retracted = matches!(code, "E_DELIVERY_CANCELLED" | "E_DELIVERY_SUPERSEDED");
                assert!(sent.retraction_tried || !retracted, "nobody withdrew it: {frame}");
                sent.refusals += usize::from(!retracted);
                None
            }
            (Request::Send(_), true) => {
                let (_, first) = *sent.accepted.get_or_insert((self.step, queued));
                assert!(queued == first, "a resend got another status: {frame}");
                sent.supersedes
            }
        };
        if let Some(id) = withdrawn {
            self.messages[id].withdrawn.get_or_insert(self.step);
        }
    }

    /// A message arrives as it was written, at the right session, once, and in order.
    fn check_message(&mut self, client: Client, frame: &Value) {
        let conn = &self.conns[client];
        let message = &frame["message"];
        let Ok(id) = text(&message["id"]).parse::<usize>() else {
            return assert_eq!(conn.kind, Kind::Pi, "a needless system message: {frame}");
        };
        let sent = &self.messages[id];
        assert_eq!(message["content"], sent.frame["message"]["content"]);
        let sender = frame["from"]["pid"].as_u64().expect("a connection") as Client;
        assert!(self.is_same_session(sender, sent.sender), "the wrong sender: {frame}");
        // What that very connection has not confirmed is mail like any other.
        let is_mail = message["expectsReply"] != true;
        let is_meant = |to: Client| to == client || (is_mail && !self.world.is_open(to));
        let addressed = sent.to.may_reach(conn.agent) && sent.exactly.is_none_or(is_meant);
        assert!(addressed, "connection {client} got another's message: {frame}");
        // What had arrived already may come again after a crash.
        let repeats = !sent.received_by.is_empty() && self.last_crash > sent.first_sent;
        let is_withdrawn = sent.withdrawn.is_some_and(|at| at < conn.opened);
        assert!(!is_withdrawn || repeats, "it was withdrawn: {frame}");

        // Mail may come again, on another connection, until its arrival is confirmed.
        let stored = sent.kept || self.world.was_saved(&format!("#{id}#"));
        let may_repeat = stored && !sent.confirmed && !sent.received_by.contains(&client);
        assert!(sent.received_by.is_empty() || may_repeat, "delivered twice: {frame}");
        // Forwarding can put older mail behind newer.
        if !conn.agent.is_twin() {
            for &before in &conn.inbox {
                let overtook = sent.precedes(id, &self.messages[before], before);
                assert!(!overtook, "{before} overtook {id}");
            }
        }
        self.messages[id].kept |= frame.get("mailId").is_some();
        self.messages[id].received_by.push(client);
        self.conns[client].inbox.push(id);
        self.conns[client].unacknowledged.extend(frame.get("mailId").cloned());
    }

    /// Controls go only from a message's sender to its receiver, and receipts only the other way.
    fn check_control_or_receipt(&self, client: Client, frame: &Value) {
        let from = frame["from"]["pid"].as_u64().expect("a connection") as Client;
        let (about, sender, receiver) = match frame.get("control") {
            Some(control) => (control, from, client),
            None => (&frame["receipt"], client, from),
        };
        let sent =
            &self.messages[text(&about["messageId"]).parse::<usize>().expect("a message id")];
        assert!(self.is_same_session(sender, sent.sender), "not its sender: {frame}");
        assert!(sent.to.may_reach(self.conns[receiver].agent), "not its receiver: {frame}");
        // The ask of one of our clients is also cancelled when that client leaves.
        let is_our_ask = sent.frame["message"]["expectsReply"] == true
            && self.conns[sent.sender].kind != Kind::Pi;
        let withdrawn = sent.retraction_tried || is_our_ask;
        assert!(withdrawn || frame.get("control").is_none(), "nobody withdrew it: {frame}");
    }

    /// The broker closes a connection only for another of the same session.
    pub(super) fn assert_no_needless_close(&self) {
        for client in (0..self.conns.len()).filter(|&client| !self.conns[client].ended) {
            let rival = |other| other != client && self.is_same_session(client, other);
            let excused = self.world.is_open(client) || (0..self.conns.len()).any(rival);
            assert!(excused, "connection {client} was closed");
        }
    }

    /// Everything has settled, and `client` has just listed the sessions. `view` is what it
    /// believed before.
    pub(super) fn assert_agreement(
        &mut self,
        client: Client,
        view: Option<Vec<Value>>,
        live: &[Client],
    ) {
        let conn = &self.conns[client];
        assert!(conn.awaited.is_empty(), "no status on {:?}", conn.awaited);
        let listed = conn.view.as_deref().expect("a list");
        let clients: Vec<_> =
            listed.iter().filter_map(|one| Some(one["pid"].as_u64()? as Client)).collect();
        let visible =
            |other: &Conn| other.agent.scope == conn.agent.scope && other.kind != Kind::OneShot;
        let mut sorted = clients.clone();
        sorted.sort_unstable();
        let expected: Vec<_> =
            live.iter().copied().filter(|&other| visible(&self.conns[other])).collect();
        assert_eq!(sorted, expected, "the wrong connections are listed");
        for (session, &other) in listed.iter().zip(&clients) {
            assert_eq!(session["status"].as_str(), self.conns[other].status.as_deref());
        }
        if let (Some(view), Kind::Pi) = (&view, conn.kind) {
            let others = |all: &[Value]| -> Vec<Value> {
                all.iter().filter(|session| session["pid"] != client).cloned().collect()
            };
            assert_eq!(others(view), others(listed), "events and the list disagree");
        }

        let owner = clients.iter().map(|&other| &self.conns[other]).find(|other| other.eligible);
        let owner_id = owner.and_then(|owner| owner.id.as_deref());
        assert_eq!(conn.owner["ownerId"].as_str(), owner_id, "not the first eligible member");
        assert!(owner.is_none_or(|owner| owner.owner == conn.owner), "members differ on the epoch");
        let mut revisions = self.states.keys().filter(|(scope, _)| *scope == conn.agent.scope);
        assert_eq!(
            conn.revision,
            revisions.next_back().map_or(0, |key| key.1),
            "a commit was lost"
        );

        let own = listed.iter().find(|session| session["pid"] == client);
        let epoch = own.map(|session| text(&session["endpointEpoch"]).to_owned());
        for &id in &conn.inbox {
            self.messages[id].confirmed = true;
        }
        self.conns[client].epoch = epoch;
    }

    /// Every session has come back for its mail.
    pub(super) fn assert_nothing_was_lost(&self) {
        for (id, sent) in self.messages.iter().enumerate() {
            let arrived = !sent.received_by.is_empty();
            assert!(!arrived || sent.refusals < sent.sends, "{id} was refused, and delivered");
            let message = &sent.frame["message"];
            let is_mail = message["expectsReply"] != true && message.get("replyTo").is_none();
            let owed = match sent.accepted {
                Some((_, queued)) if queued || is_mail => !sent.retraction_tried,
                // A socket that breaks takes with it what it held.
                Some(_) => !self.world.was_undeliverable(&format!("#{id}#")),
                None => false,
            };
            assert!(arrived || !owed, "{id} was accepted, and lost: {sent:?}");
        }
    }
}

impl SentMessage {
    /// Whether it was accepted before `other` was sent, or came before it on one connection.
    fn precedes(&self, id: usize, other: &Self, other_id: usize) -> bool {
        let in_line = self.sender == other.sender && self.sends + other.sends == 2 && id < other_id;
        in_line || self.accepted.is_some_and(|(at, _)| at < other.first_sent)
    }
}

impl Conn {
    fn follow(&mut self, event: &Value) {
        let Some(view) = &mut self.view else { return };
        let id = event.get("sessionId").unwrap_or(&event["session"]["id"]);
        match (view.iter().position(|known| known["id"] == *id), event.get("session")) {
            (Some(index), Some(session)) => view[index] = session.clone(),
            (Some(index), None) => {
                view.remove(index);
            }
            (None, Some(session)) if event["type"] == "session_joined" => {
                view.push(session.clone());
            }
            _ => panic!("news of a stranger: {event}"),
        }
    }
}
