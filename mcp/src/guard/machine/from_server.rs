//! What the guard does with the server's lines.

use unwedge_core::Inert;

use super::{Guard, NOT_JSON};
use crate::client::ClientKind;
use crate::guard::calls::{Abandoned, Call, ProgressEffect};
use crate::guard::compose::{self, ErrorCode, Form, Lists, SUBSCRIPTION_ID};
use crate::guard::held::{Key, Part};
use crate::guard::notice::without_output_schemas;
use crate::guard::open::{Request, Serial, Status};
use crate::prelude::*;
use crate::rpc::{
    self, BOM, Batch, CANCELLED, Kind, Line, Message, Outline, Pass, Recovered, ToolResult,
};

impl Guard {
    pub(super) fn read_server(&mut self, mut bytes: &[u8]) {
        while let Some(line) = self.server_lines.next(&mut bytes) {
            match line {
                Line::Whole(line) => {
                    if let Err(line) = self.server_line(line)
                        && let Some(outline) = self.mixed_line(&line)
                    {
                        self.unreadable_from_server(&outline, ErrorCode::Unreadable, NOT_JSON);
                    }
                    self.release_held();
                }
                Line::TooLong(outline) => {
                    let fault = self.limits.too_long();
                    self.log.warn(&format!("A line from the server {fault}."));
                    self.unreadable_from_server(&outline, ErrorCode::OverLimit, &fault);
                }
            }
        }
    }

    pub(super) fn read_servers_last_line(&mut self) {
        if let Some(Line::Whole(line)) = self.server_lines.next(&mut self.server_lines.ending())
            && let Err(line) = self.server_line(line)
        {
            // If an answer is cut off or broken, the server's end is the better explanation.
            let _broken = self.mixed_line(&line);
        }
        while let Some(part) = self.held.pop() {
            if let Part::Whole(message) = part {
                self.recovered_message(message);
            }
        }
    }

    /// Gives the line back if it is no JSON-RPC.
    fn server_line(&mut self, mut line: Vec<u8>) -> Result<(), Vec<u8>> {
        // Clients cannot read past it, so they would miss an answer that we have counted.
        while line.starts_with(BOM.as_bytes()) {
            line.drain(..BOM.len());
        }
        let text = String::from_utf8_lossy(&line);
        let batch =
            Batch::parse(&text).filter(|batch| batch.messages.iter().any(Message::is_whole));
        let Some(batch) = batch else { return Err(line) };
        for message in &batch.messages {
            self.held.withdraw(message.kind);
        }
        let mut has_tool_result = false;
        let pass = batch.filter(|message| match message.kind {
            Kind::Request(id) => self.server_asks(message, id),
            Kind::Notification => {
                has_tool_result |= message.method == "notifications/tasks";
                self.server_notifies(message)
            }
            Kind::Response(Some(id)) => self.server_answers(message, id, &mut has_tool_result),
            Kind::Response(None) => {
                self.answered();
                Pass::AsWritten
            }
            Kind::Incomplete(_) | Kind::Other => Pass::AsWritten,
        });
        if let Some(line) = pass.apply(line) {
            self.client_queue.push(line, has_tool_result);
        }
        Ok(())
    }

    /// Takes a line that is no JSON-RPC as a whole, and finds the messages in it. If it is just one
    /// message that is broken, that gives its outline.
    fn mixed_line(&mut self, line: &[u8]) -> Option<String> {
        let now = self.clock.real;
        let text = String::from_utf8_lossy(line);
        let is_own = |text: &&str| Message::parse(text).is_some_and(|it| is_a_servers_own(&it));
        let rest = match rpc::recover(&text) {
            Some(Recovered { messages, rest }) if messages.iter().all(is_own) => {
                for text in messages {
                    match Message::parse(text).and_then(|message| Key::of(message.kind)) {
                        Some(key) => self.held.push(now, key, Part::Whole(text.into())),
                        None => self.recovered_message(text.into()),
                    }
                }
                if !rest.is_empty() {
                    self.log.stray(now, format!("{rest}\n").as_bytes());
                }
                rest
            }
            Some(_) => {
                self.log.stray(now, line);
                return None;
            }
            None => {
                self.log.stray(now, line);
                let outline = Outline::of(line);
                if Batch::parse(&outline).is_some() {
                    return Some(outline);
                }
                &text
            }
        };
        let outline = Outline::of(&rest.as_bytes()[rpc::message_starts(rest).next()?..]);
        if let Some(key @ Key::Answer(_)) = Message::parse(&outline).and_then(|it| Key::of(it.kind))
        {
            self.held.push(now, key, Part::Broken(outline));
        }
        None
    }

    pub(super) fn release_held(&mut self) {
        while let Some(part) = self.held.pop_if_due(self.clock.real) {
            match part {
                Part::Whole(message) => self.recovered_message(message),
                Part::Broken(outline) => {
                    self.unreadable_from_server(&outline, ErrorCode::Unreadable, NOT_JSON);
                }
            }
        }
    }

    fn recovered_message(&mut self, message: String) {
        self.server_line((message + "\n").into()).expect("it was found to be a whole message");
    }

    /// It has answered something, if only a ping.
    fn answered(&mut self) {
        if !self.handshake.is_replaying() {
            self.health.answered(self.clock);
        }
    }

    /// It has done real work on a call.
    fn served(&mut self) {
        self.answered();
        self.health.served();
    }

    fn server_asks(&mut self, message: &Message<'_>, id: Raw<'_>) -> Pass {
        if self.questions.open().is_full() {
            self.refuse_question(id.0, ErrorCode::OverLimit, &self.limits.too_many());
            return Pass::Dropped;
        }
        let newest_call = self.calls.newest();
        self.questions
            .insert(self.clock.real, id, &message.method, newest_call)
            .outward(message, id)
    }

    fn refuse_question(&mut self, id: &str, code: ErrorCode, why: &str) {
        // A server that asks and never reads must not fill our memory.
        if !self.server_queue.is_full() {
            self.fail_question(id, code, why);
        }
    }

    pub(super) fn fail_question(&mut self, id: &str, code: ErrorCode, why: &str) {
        let form = Form::Error(self.handshake.revision());
        self.answer_server(compose::failure(id, form, code, why));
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
        let Some(mut call) = self.answered_call(id) else {
            self.unwanted_answer(message, id);
            return Pass::Dropped;
        };
        if call.data.method == "ping" {
            self.answered();
        } else {
            self.served();
        }
        let pass = call.homeward(message, id);
        let Some(result) = message.result() else { return pass };
        if let Some(opening) = call.data.opening.take() {
            self.handshake.opened(opening, result);
        }
        let text = pass.text_or(message.text);
        let edited = match &*call.data.method {
            "initialize" => {
                self.notice.clear();
                None
            }
            "tools/list" if self.config.has_budget => without_output_schemas(text),
            "tools/list" => {
                self.notice.listed(result);
                None
            }
            "tools/call" | "tasks/result" | "tasks/get" => {
                *is_tools = true;
                self.health.returned_a_result();
                self.calls.note_task(&call.data, result);
                let client = self.client.unwrap_or(ClientKind::Other);
                self.notice.add_to(text, call.data.tool.as_deref(), client)
            }
            _ => None,
        };
        edited.map_or(pass, Pass::Changed)
    }

    /// One that is late, a repeat, or to a request of ours.
    fn unwanted_answer(&mut self, message: &Message<'_>, id: Raw<'_>) {
        if self.calls.open().status(id).is_none() {
            self.log.warn(&format!("Dropped an answer to {}, which is not open.", Inert(id.0)));
        }
        // A ping's result is empty. And an error is no work: some servers answer each cancel with one.
        if rpc::object(message.result()).fields().next().is_some() {
            self.served();
        } else {
            self.answered();
        }
    }

    fn server_initialized(&mut self, answer: &Message<'_>) {
        if answer.result().is_none() {
            self.log.stray(self.clock.real, format!("{}\n", answer.text).as_bytes());
            self.health.stop("The new server refused the handshake, and was stopped.".into());
            return;
        }
        let lists = self.handshake.replayed(&mut self.server_queue);
        self.client_queue.tell(lists.changed(None));
        self.answered();
    }

    fn server_notifies(&mut self, message: &Message<'_>) -> Pass {
        let params = message.params();
        if message.method == "notifications/progress"
            && let Some(token) = params.get("progressToken")
        {
            let ProgressEffect { is_life, is_wanted } = self.calls.progress(self.clock, token);
            if is_life {
                self.served();
            }
            if !is_wanted {
                return Pass::Dropped;
            }
        } else if message.method == CANCELLED
            && let Some(id) = params.get("requestId")
        {
            return self.server_cancels(message, id);
        }
        let Some(id) = rpc::object(params.get("_meta")).get(SUBSCRIPTION_ID) else {
            return Pass::AsWritten;
        };
        let Some(serial) = self.sent_call(id) else { return Pass::AsWritten };
        if message.method == "notifications/subscriptions/acknowledged" {
            self.answered();
            let agreed = rpc::object(params.get("notifications"));
            let lists = Lists::default()
                .and(|list| agreed.get(&format!("{list}ListChanged")) == Some(Raw("true")));
            // The client has one acknowledgement, however often we have repeated its request.
            if let Some(subscription) = &mut self.calls.get_mut(serial).data.subscription
                && subscription.agreed.replace(lists).is_some()
            {
                return Pass::Dropped;
            }
        }
        self.calls.get_mut(serial).homeward(message, id)
    }

    /// It ends one of its questions in this way, or a subscription.
    fn server_cancels(&mut self, message: &Message<'_>, id: Raw<'_>) -> Pass {
        let question = self.questions.open().named_by_sender(id);
        if let Some(question) = question.and_then(|serial| self.questions.abandon(serial)) {
            return question.outward(message, id);
        }
        let Some(serial) = self.sent_call(id) else { return Pass::AsWritten };
        if self.calls.get_mut(serial).data.subscription.is_none() {
            return Pass::AsWritten;
        }
        let call = self.calls.remove(serial).expect("it was just found");
        self.calls.abandon(&call, Abandoned::Cancelled);
        call.homeward(message, id)
    }

    /// Answers whoever waits because of a line that cannot be passed on.
    fn unreadable_from_server(&mut self, outline: &str, code: ErrorCode, fault: &str) {
        let Some(batch) = Batch::parse(outline) else { return };
        let mut failed = Vec::new();
        for message in batch.messages.iter().filter(|message| message.is_json_rpc()) {
            match message.kind {
                Kind::Request(id) => {
                    self.refuse_question(id.0, code, &format!("The request {fault}."))
                }
                Kind::Response(Some(id)) | Kind::Incomplete(id) => {
                    self.answered();
                    if let Some(call) = self.answered_call(id) {
                        self.served();
                        self.calls.abandon(&call, Abandoned::Failed);
                        failed.push((call, format!("The server's answer {fault}.")));
                    }
                }
                Kind::Notification | Kind::Response(None) | Kind::Other => {}
            }
        }
        self.fail_calls(&failed, code);
    }

    /// Gives each message of a line that is too long a line of its own, or else a stand-in.
    pub(super) fn split_long_line(&mut self, line: &[u8]) -> Vec<u8> {
        let text = String::from_utf8_lossy(line);
        let batch = Batch::parse(&text).expect("the client gets only lines that we could read");
        let mut lines = String::new();
        for message in &batch.messages {
            if message.text.len() < self.limits.max_answer {
                lines.extend([message.text, "\n"]);
            } else if let Some(failure) = self.refuse_long_message(message) {
                lines.extend([&failure, "\n"]);
            }
        }
        lines.into_bytes()
    }

    /// If it is an answer, this gives what the client gets in its place.
    fn refuse_long_message(&mut self, message: &Message<'_>) -> Option<String> {
        let size = message.text.len();
        let limit = self.limits.max_answer;
        let fault = format!("has {size} bytes, and this client takes {limit} (--max-answer)");
        self.log.warn(&format!("A message from the server {fault}."));
        match message.kind {
            Kind::Response(Some(id)) => {
                let revision = self.handshake.revision();
                let is_tools = ToolResult::in_message(message).is_some_and(|it| !it.is_in_a_task());
                let form =
                    if is_tools { Form::ToolResult(revision) } else { Form::Error(revision) };
                let why = format!(
                    "The server's answer {fault}. The server has handled the request. Ask for less at once."
                );
                Some(compose::failure(id.0, form, ErrorCode::OverLimit, &why))
            }
            Kind::Request(id) => {
                let question = self.questions.answered(id)?;
                let why = format!("The request {fault}.");
                self.refuse_question(&question.written, ErrorCode::OverLimit, &why);
                None
            }
            _ => None,
        }
    }
}

/// False for what no MCP server writes, and so can only be in its log.
fn is_a_servers_own(message: &Message<'_>) -> bool {
    const QUESTIONS: [&str; 3] = ["elicitation/create", "roots/list", "sampling/createMessage"];
    const NOTIFICATIONS: [&str; 3] =
        [CANCELLED, "notifications/initialized", "notifications/roots/list_changed"];
    match message.kind {
        Kind::Request(_) => QUESTIONS.contains(&&*message.method),
        Kind::Notification => !NOTIFICATIONS.contains(&&*message.method),
        _ => {
            // Each of MCP's results is an object.
            let result = rpc::object(message.result());
            message.result().is_none_or(|result| result.0.starts_with('{'))
                && ["action", "model", "roots"].iter().all(|member| result.get(member).is_none())
        }
    }
}
