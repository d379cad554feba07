//! Handles one frame from a client: checks it, and gives it to the part that owns its subject.

use alloc::string::{String, ToString};

use unwedge_core::{Peer, SessionId};

use super::pending_jobs::Continuation;
use super::{Router, session_on};
use crate::ConnId;
use crate::broker::connections::{CloseReason, Pause, Phase};
use crate::broker::context::context;
use crate::broker::key::Key;
use crate::broker::messages::{self, SendOutcome, SendPosition};
use crate::broker::refusals::not_found;
use crate::broker::waits::{Departure, OtherEnd};
use crate::frame::{
    BeginTask, BrokerFrame, Checked, ClientFrame, DeclareWait, Decoder, Malformed, Object,
    SetActivity, Text, field,
};
use crate::limits::check_id;
use crate::store::JobId;

/// What has become of a frame that does not close its connection.
enum Handling {
    Done,
    /// Nothing has changed. The frame is to be handled again after its connection's disk jobs.
    Deferred,
}

impl Router {
    /// Handles a connection's next frame. Returns false if `input` has no whole frame.
    pub(super) fn handle_next_frame(&mut self, conn: ConnId, input: &mut Decoder) -> bool {
        let frame = match input.next_frame() {
            Ok(Some(frame)) => frame,
            Ok(None) => return false,
            Err(too_long) => {
                // The decoder has consumed nothing, so a deferred close meets this error again.
                if self.pending_jobs.has_any(conn) {
                    self.conns.defer_frame(conn);
                } else {
                    let reason = CloseReason::Limit(too_long.to_string());
                    self.conns.close_with_reason(self.now.instant, conn, &reason);
                }
                return true;
            }
        };

        let length = frame.len();
        match self.handle_frame(conn, frame) {
            Ok(Handling::Done) => {}
            Err(reason) if !self.pending_jobs.has_any(conn) => {
                self.conns.close_with_reason(self.now.instant, conn, &reason);
            }
            // A bad frame is deferred too while earlier frames wait for the disk, so that those get
            // their answers. It fails again when it is retried, and then closes the connection.
            Ok(Handling::Deferred) | Err(_) => {
                input.put_back(length);
                self.conns.defer_frame(conn);
            }
        }
        true
    }

    fn handle_frame(&mut self, conn: ConnId, bytes: &[u8]) -> Result<Handling, CloseReason> {
        let frame = Object::from_bytes(bytes)?;
        let frame_type = field::<Text>(&frame, "type")?.decode();
        if self.config.pi {
            self.check_rate_limit(conn, &frame_type, &frame)?;
        }

        // A frame is *behind mail* if earlier mail from its connection is still being saved. Saving
        // mail is the only disk job that lets later frames come this far, so that they can share its
        // sync (see `jobs.rs`). So any job that is pending here is such a save.
        let is_behind_mail = self.pending_jobs.has_any(conn);
        let session = session_on(&self.conns, &self.roster, conn);

        // A `send` has checks of its own, since a fault in it costs only that message.
        if let Some(sender) = session
            && frame_type == "send"
        {
            self.activities.note_sign_of_life(sender.id);
            let position =
                if is_behind_mail { SendPosition::BehindMail } else { SendPosition::First };
            let last_job = self.disk.latest();
            let outcome =
                self.messages.send(context!(self), &mut self.mailer, sender, position, &frame);
            return Ok(self.finish_send(conn, last_job, outcome));
        }

        frame.check_nesting().map_err(CloseReason::Limit)?;
        // Most frames have no `requestId`. One that needs it is refused when it is decoded.
        if let Ok(request_id) = field::<Text>(&frame, "requestId") {
            check_id("requestId", request_id.escaped()).map_err(CloseReason::Limit)?;
        }
        if is_behind_mail {
            return Ok(Handling::Deferred);
        }

        match (&*frame_type, session) {
            ("health", _) => self.answer_health(conn, &frame)?,
            ("register", None) => self.register(conn, &frame)?,
            (_, Some(session)) => self.handle_request(session.id, &frame)?,
            // No other type may come before `register`.
            (_, None) => return Err(Malformed("type").into()),
        }
        Ok(Handling::Done)
    }

    /// Applies pi-intercom's rate limit.
    fn check_rate_limit(
        &mut self,
        conn: ConnId,
        frame_type: &str,
        frame: &Object,
    ) -> Result<(), CloseReason> {
        // A receipt for a message that the client was given does not count. pi sends receipts for
        // each message, so a flood of messages would otherwise get their receiver disconnected.
        if frame_type == "message_receipt"
            && let Some(session) = self.conns.session(conn)
            && let Some(receipt) = frame.get("receipt")
            && messages::is_receipt_for_delivered_message(&self.history, session, receipt)
        {
            return Ok(());
        }

        let is_within_limit = self.conns.count_frame(self.now.instant, conn);
        if !is_within_limit {
            return Err(CloseReason::Limit("Intercom broker rate limit exceeded".into()));
        }
        Ok(())
    }

    /// Answers a `send`, or has its connection wait. `last_job` is the last disk job before it.
    fn finish_send(&mut self, conn: ConnId, last_job: JobId, outcome: SendOutcome) -> Handling {
        match outcome {
            SendOutcome::Status(frame) => self.answer_after_jobs(conn, last_job, Some(frame)),
            SendOutcome::Quiet | SendOutcome::AwaitingReceipt => {
                self.answer_after_jobs(conn, last_job, None);
            }
            SendOutcome::Saving(job, mail) => {
                self.pending_jobs.push_back(conn, job, Continuation::AcceptMail(mail));
                self.conns.pause(conn, Pause::Reads);
            }
            SendOutcome::RetryAfterMail => return Handling::Deferred,
            SendOutcome::RetryAfterJob(job) => {
                // There is nothing to answer yet. The job's end only resumes the connection.
                self.wait_for_job(conn, job, Continuation::Answer(None));
                return Handling::Deferred;
            }
        }
        Handling::Done
    }

    fn answer_health(&mut self, conn: ConnId, frame: &Object) -> Result<(), Malformed> {
        let request_id = field(frame, "requestId")?;
        let answer = BrokerFrame::HealthOk { request_id, protocol: "pi-intercom", version: 1 };
        self.conns.send(conn, &answer.encode());
        Ok(())
    }

    /// Handles any frame from a registered session but `send` and `health`.
    ///
    /// The session `id` is connected. This method and those that it calls look it up anew, because
    /// a `Connected` borrows the roster, and so cannot be passed along with `&mut self`.
    fn handle_request(&mut self, id: SessionId, frame: &Object) -> Result<(), CloseReason> {
        let Some(session) = self.roster.connected(id) else {
            debug_assert!(false, "a request has come from a session that is not connected");
            return Ok(());
        };
        let request = ClientFrame::decode(frame)?;
        // A pi client may not use the frames that unwedge has added to the protocol.
        if request.is_addition() && !session.identity.is_unwedge_client() {
            return Err(Malformed("type").into());
        }
        if let Some(wait_id) = request.new_wait_id() {
            check_id("waitId", wait_id).map_err(CloseReason::Limit)?;
        }

        // Like a `send`, these two come of an agent's tool calls. A client sends others by itself.
        if matches!(request, ClientFrame::Presence { .. } | ClientFrame::List { .. }) {
            self.activities.note_sign_of_life(id);
        }

        let now = self.now;
        let conn = session.conn;
        // Some requests end something that has a file: `CancelAsk` a pending-ask file, `EndWait` the
        // record of a slot, and `CancelMessage` mail. Their connection waits for that file to go
        // (`answer_after_jobs`), even if there is nothing to answer. So once the client has any
        // later answer, a restarted broker or a reader of the folder no longer finds what it has
        // ended. `MailAck` and its like do not wait: one comes for every message, and the worst that
        // a crash can do is to deliver that message again, which is allowed.
        let last_job = self.disk.latest();
        match request {
            // Sessions.
            ClientFrame::Unregister => {
                self.conns.set_phase(now.instant, conn, Phase::Unregistered);
                self.leave(id, Departure::Unregistered);
            }
            ClientFrame::Presence { .. } => self.update_presence(id, frame)?,
            ClientFrame::SetActivity(report) => self.set_activity(id, &report)?,

            // Messages that have been sent.
            ClientFrame::CancelMessage { message_id } => {
                let answer =
                    messages::cancel(context!(self), &mut self.mailer, session, &message_id);
                self.answer_after_jobs(conn, last_job, Some(answer));
            }
            ClientFrame::MessageReceipt { receipt } => {
                self.messages.handle_receipt(context!(self), session, receipt)?;
            }

            // Asks.
            ClientFrame::CancelAsk { message_id } => {
                self.waits.withdraw_ask(now.instant, &self.roster, &Key::new(id, &message_id));
                self.answer_after_jobs(conn, last_job, None);
            }
            ClientFrame::ReleaseAsk { message_id } => {
                self.waits.release_ask(now.instant, &Key::new(id, &message_id));
            }
            ClientFrame::BlockAsk { wait_id, message_id } => {
                let ask = Key::new(id, &message_id);
                let result = self.waits.block_ask(now.instant, &self.roster, &ask);
                self.conns.send(conn, &wait_declared_frame(&wait_id, &result));
            }

            // Other waits, slots and tasks.
            ClientFrame::DeclareWait(wait) => self.declare_wait(id, &wait)?,
            ClientFrame::DeclareAny(wait) => {
                let answer = match self.waits.declare_any(now, &self.roster, session, &wait) {
                    Ok(peers) => BrokerFrame::AnyDeclared { wait_id: wait.wait_id, peers },
                    Err(refusal) => BrokerFrame::delivery_status(&wait.wait_id, Err(refusal)),
                };
                self.conns.send(conn, &answer.encode());
            }
            ClientFrame::Acquire(claim) => {
                let result = self.waits.acquire(now.instant, &self.roster, session, &claim);
                self.answer_if_refused(conn, &claim.wait_id, result);
            }
            ClientFrame::Claims { lease, wait_ids } => {
                self.waits.free_unclaimed_slots(id, lease, &wait_ids);
            }
            ClientFrame::BeginTask(task) => self.begin_task(id, &task)?,
            ClientFrame::DetachTask { wait_id } => {
                self.waits.detach_task(now.instant, &Key::new(id, &wait_id));
            }
            ClientFrame::BeginCall { wait_id, call } => {
                let task = BeginTask { wait_id, task: None, background: false, call: Some(call) };
                self.begin_task(id, &task)?;
            }
            ClientFrame::EndWait { wait_id } => {
                self.waits.end_wait(now.instant, &Key::new(id, &wait_id));
                self.answer_after_jobs(conn, last_job, None);
            }
            ClientFrame::CancelWaits { request_id, session: target } => {
                let result = self.cancel_waits(id, &target);
                self.conns.send(conn, &BrokerFrame::done(&request_id.decode(), result).encode());
            }

            // Mail that has been received.
            ClientFrame::MailAck { mail_id } => {
                self.mailer.acknowledge(context!(self), id, mail_id);
            }
            ClientFrame::MailAttempts { mail_id, attempts } => {
                self.mailer.set_attempts(context!(self), id, mail_id, attempts);
            }
            ClientFrame::MailReject { mail_id } => self.mailer.reject(context!(self), id, mail_id),
            ClientFrame::Read { bytes } => {
                self.conns.credit(conn, bytes);
                self.mailer.deliver_more(context!(self), id);
            }

            // Views.
            ClientFrame::List { request_id } => self.answer_list(id, request_id),
            ClientFrame::Graph { request_id } => self.answer_graph(id, request_id),
            ClientFrame::Status { request_id } => {
                let status = self.broker_status();
                self.conns.send(conn, &BrokerFrame::Status { request_id, status }.encode());
            }

            // Any other type is for the extension bus, which refuses those that it does not know.
            ClientFrame::Other => {
                if let Some((job, commit)) = self.bus.handle_frame(now.unix_ms, session, frame)? {
                    let job = self.disk.start(job);
                    self.wait_for_job(conn, job, Continuation::FinishCommit(commit));
                }
            }

            // A session cannot register twice, and `handle_frame` has taken the other two.
            ClientFrame::Register(_) | ClientFrame::Send(_) | ClientFrame::Health { .. } => {
                return Err(Malformed("type").into());
            }
        }
        Ok(())
    }

    fn set_activity(&mut self, id: SessionId, report: &SetActivity) -> Result<(), Malformed> {
        let Some(reporter) = self.roster.connected(id) else {
            debug_assert!(false, "a request has come from a session that is not connected");
            return Ok(());
        };
        let subject = match (&report.session, &report.call) {
            (Some(name), None) => {
                self.roster.resolve_whole(self.now.unix_ms, reporter.identity, name)
            }
            (None, Some(call)) => self.waits.session_of_call(&reporter.identity.scope, call),
            _ => return Err(Malformed("session or call")),
        };
        if let Ok(subject) = subject {
            self.activities.set(self.now.instant, id, subject, report);
        }
        let answer = BrokerFrame::done(&report.request_id.decode(), subject.map(drop)).encode();
        self.conns.send(reporter.conn, &answer);
        Ok(())
    }

    /// Cancels the waits of the session with the id `target`, which must be in the requester's scope.
    fn cancel_waits(&mut self, requester: SessionId, target: &str) -> Checked<()> {
        let scope = &self.roster.identity(requester).ok_or_else(not_found)?.scope;
        let target = self.roster.resolve_exact(scope, target, None)?;
        let target = self.roster.connected(target.id).ok_or_else(not_found)?;
        self.waits.cancel_waits_of(self.now, &self.roster, target);
        Ok(())
    }

    fn begin_task(&mut self, id: SessionId, task: &BeginTask) -> Result<(), CloseReason> {
        if let Some(call) = &task.call {
            check_id("call", call).map_err(CloseReason::Limit)?;
        }
        let Some(session) = self.roster.connected(id) else {
            debug_assert!(false, "a request has come from a session that is not connected");
            return Ok(());
        };

        let result = self.waits.begin_task(self.now.instant, &self.roster, session, task);
        self.answer_if_refused(session.conn, &task.wait_id, result);
        Ok(())
    }

    fn declare_wait(&mut self, id: SessionId, wait: &DeclareWait) -> Result<(), Malformed> {
        let Some(session) = self.roster.connected(id) else {
            debug_assert!(false, "a request has come from a session that is not connected");
            return Ok(());
        };
        let other_end = OtherEnd::of(wait)?;
        let result = self.waits.declare(self.now, &self.roster, session, wait, other_end);
        self.conns.send(session.conn, &wait_declared_frame(&wait.wait_id, &result));

        // A one-shot client with no label takes the name of the session that waits for it. So if an
        // agent runs `unwedge ask`, the target sees that agent's name on the ask.
        let is_unnamed_one_shot = session.identity.one_shot && session.identity.name.is_none();
        if is_unnamed_one_shot
            && other_end.waits_for_declarer()
            && let Ok(parent) = &result
            && let Some(name) = parent.name()
        {
            self.roster.set_profile(id, session.profile.renamed(name)?);
        }
        Ok(())
    }

    /// Answers a request whose success has no answer of its own.
    fn answer_if_refused(&mut self, conn: ConnId, wait_id: &str, result: Checked<()>) {
        if let Err(refusal) = result {
            self.conns.send(conn, &BrokerFrame::delivery_status(wait_id, Err(refusal)).encode());
        }
    }
}

/// The answer to a request for an edge. `result` has the session at the edge's other end.
fn wait_declared_frame(wait_id: &str, result: &Checked<Peer>) -> String {
    let frame = match result {
        Ok(peer) => BrokerFrame::WaitDeclared { wait_id: wait_id.into(), peer: peer.into() },
        Err(refusal) => BrokerFrame::delivery_status(wait_id, Err(refusal.clone())),
    };
    frame.encode()
}
