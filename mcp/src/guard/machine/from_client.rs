//! What the guard does with the client's lines.

use super::{Guard, NOT_JSON};
use crate::client::ClientKind;
use crate::guard::calls::{Abandoned, Call};
use crate::guard::compose::{self, ErrorCode, Form};
use crate::prelude::*;
use crate::rpc::{self, Batch, CANCELLED, Kind, Line, MAX_BATCH, Message, Outline, Pass};

impl Guard {
    pub(super) fn read_client(&mut self, mut bytes: &[u8]) {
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
        let text = String::from_utf8_lossy(&line);
        let pass = match Batch::parse(&text) {
            Some(batch) => {
                let mut refusals = Vec::new();
                let pass = batch
                    .filter(|message| self.client_message(message, batch.is_array, &mut refusals));
                self.client_queue.tell(rpc::join(refusals, batch.is_array));
                pass
            }
            None => self.broken_from_client(&text),
        };
        if self.health.refusal().is_none()
            && let Some(line) = pass.apply(line)
        {
            self.server_queue.push(line);
        }
    }

    fn broken_from_client(&mut self, line: &str) -> Pass {
        if rpc::is_too_large_a_batch(line) {
            let why = format!("A batch may have {MAX_BATCH} messages.");
            let form = Form::Error(self.handshake.revision());
            self.client_queue.tell([compose::failure("null", form, ErrorCode::OverLimit, &why)]);
            return Pass::Dropped;
        }
        let recovered = rpc::recover(line);
        let mut broken = line;
        if let Some(recovered) = &recovered {
            for message in &recovered.messages {
                self.client_line(format!("{message}\n").into());
            }
            broken = recovered.rest;
        }
        // The server could not say whose it is, so we answer it if we can.
        let outline = Outline::of(broken.as_bytes());
        let is_answered = self.unreadable_from_client(&outline, ErrorCode::Unreadable, NOT_JSON);
        if is_answered || recovered.is_some() { Pass::Dropped } else { Pass::AsWritten }
    }

    fn client_message(
        &mut self,
        message: &Message<'_>,
        in_array: bool,
        refusals: &mut Vec<String>,
    ) -> Pass {
        match message.kind {
            Kind::Request(id) | Kind::Incomplete(id) => {
                self.identify_client(message);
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

    /// The first name that the client gives decides the limits.
    fn identify_client(&mut self, request: &Message<'_>) {
        if self.client.is_some() {
            return;
        }
        let params = request.params();
        let inline = rpc::object(params.get("_meta")).get("io.modelcontextprotocol/clientInfo");
        let info = rpc::object(params.get("clientInfo").or(inline));
        let Some(name) = info.get("name").and_then(rpc::string) else { return };
        let client = ClientKind::named(&name);
        self.client = Some(client);
        self.limits = self.config.limits_for(client);
        self.calls.limits = self.limits;
        self.health.limits = self.limits;
    }

    fn client_cancels(&mut self, message: &Message<'_>) -> Pass {
        let Some(id) = message.params().get("requestId") else { return Pass::AsWritten };
        let serial = self.calls.open().named_by_sender(id);
        let Some(call) = serial.and_then(|serial| self.calls.remove(serial)) else {
            return Pass::AsWritten;
        };
        // A server that is there gets both the call and the cancel, as it would without us.
        let is_waiting = !self.health.takes_input() || self.handshake.is_replaying();
        if is_waiting && self.take_back(&call) {
            return Pass::Dropped;
        }
        self.calls.abandon(&call, Abandoned::Cancelled);
        // Clients that give up before we do would otherwise hide a server that is stuck.
        if self.calls.is_given_up_on(self.clock, &call.data) {
            self.health.missed(self.clock, call.arrived);
        }
        if call.data.subscription.is_none() {
            self.health.doubt(self.clock.server + self.limits.timeout, call.arrived);
        }
        call.outward(message, id)
    }

    fn client_answers(&mut self, message: &Message<'_>, id: Raw<'_>) -> Pass {
        let Some(question) = self.questions.answered(id) else { return Pass::Dropped };
        let pass = question.homeward(message, id);
        if !self.handshake.is_replaying() {
            return pass;
        }
        self.answer_server(pass.text_or(message.text).into());
        Pass::Dropped
    }

    /// Answers whoever waits because of a line that cannot be passed on, and tells if anyone did.
    fn unreadable_from_client(&mut self, outline: &str, code: ErrorCode, fault: &str) -> bool {
        let Some(batch) = Batch::parse(outline) else { return false };
        let revision = self.handshake.revision();
        let mut refusals = Vec::new();
        let mut has_answered = false;
        for message in &batch.messages {
            match message.kind {
                // If the client has written it again in full, that one gets the answer.
                Kind::Request(id) | Kind::Incomplete(id)
                    if self.calls.open().named_by_sender(id).is_none() =>
                {
                    let is_tools = message.method == "tools/call";
                    let form =
                        if is_tools { Form::ToolResult(revision) } else { Form::Error(revision) };
                    let why = format!("The request {fault}.");
                    refusals.push(compose::failure(id.0, form, code, &why));
                    has_answered = true;
                }
                Kind::Response(Some(id)) => {
                    if let Some(question) = self.questions.answered(id) {
                        let why = format!("The client's answer {fault}.");
                        self.fail_question(&question.written, code, &why);
                        has_answered = true;
                    }
                }
                _ => {}
            }
        }
        self.client_queue.tell(rpc::join(refusals, batch.is_array));
        has_answered
    }
}
