//! Registering on a new socket, restoring the session's state there, and losing a connection.

use alloc::format;
use alloc::string::{String, ToString};

use unwedge_core::session::{AskError, Topic};
use unwedge_core::{Instant, Peer};

use super::Client;
use crate::Now;
use crate::client::connection::{Phase, Urgency};
use crate::client::inbound::OpenAsks;
use crate::client::{ConnectFailure, Event, true_or_absent};
use crate::frame::{
    ClientFrame, Decoder, Dialect, FEATURE, NewSession, Object, RECEIPTS_FEATURE, Raw, Register,
    TASKS_FEATURE, encode, has_feature,
};

impl Client {
    /// Notes that there is a socket now, and registers on it.
    pub fn handle_connected(&mut self, now: Now) {
        // The client may have been closed, or have given up, while the driver was connecting.
        if self.conn.phase() != Phase::Connecting {
            return;
        }
        self.decoder = Decoder::default();

        let profile = self.encode_profile(now);
        let register = self.register_frame(&profile);
        if let Err(too_long) = self.conn.register(&register) {
            self.connection_failed(now.instant, ConnectFailure::Refused(too_long.to_string()));
        }
    }

    /// Notes the end of the socket's input, or a failure to connect or to read.
    pub fn handle_disconnected(&mut self, now: Instant) {
        self.connection_failed(now, ConnectFailure::Unreachable);
    }

    /// The JSON of what other sessions see of this one.
    fn encode_profile(&self, now: Now) -> String {
        let config = &self.config;
        encode(&NewSession {
            // A one-shot client's name is only a label, and must not attract messages.
            name: if config.one_shot { None } else { config.name.clone() },
            cwd: config.cwd.clone(),
            model: config.model.clone(),
            pid: config.pid,
            started_at: config.started_ms,
            last_activity: now.unix_ms,
        })
    }

    fn register_frame<'a>(&self, profile: &'a str) -> ClientFrame<'a> {
        let config = &self.config;
        // The broker has chosen a one-shot client's id, so on a later connection the client asks to
        // resume under that id.
        let resumed_id = match &self.joined {
            Some(Ok(me)) if config.one_shot => Some(me.id()),
            _ => None,
        };
        ClientFrame::Register(Register {
            session_id: Some(resumed_id.unwrap_or(&config.id).into()),
            resume: true_or_absent(resumed_id.is_some()),
            scope_id: config.scope.clone(),
            session: Raw(profile),
            features: if config.read_receipts { &[FEATURE, RECEIPTS_FEATURE] } else { &[FEATURE] },
            one_shot: true_or_absent(config.one_shot),
            label: if config.one_shot { config.name.clone() } else { None },
        })
    }

    /// Handles the broker's `registered`, which is `frame`.
    pub(super) fn handle_registered(&mut self, now: Instant, session_id: String, frame: &Object) {
        let dialect = Dialect::of(frame);
        // Earlier releases of the broker are told apart by their lack of tasks.
        if dialect == Dialect::Unwedge && !has_feature(frame, TASKS_FEATURE) {
            self.reject_old_broker(now);
            return;
        }

        self.conn.handle_registered(dialect);
        if self.joined.is_some() {
            self.events.push_back(Event::Reconnected);
        } else {
            let me = Peer::from_parts(session_id, self.config.name.clone(), self.config.one_shot);
            self.joined = Some(Ok(me));
        }

        if self.config.one_shot && self.conn.has_pi_broker() {
            self.send_label_as_name();
        }
        self.restore_state(now);
    }

    fn reject_old_broker(&mut self, now: Instant) {
        if self.joined.is_some() {
            self.warn("the broker that has come back is too old for this client; stop it");
        }
        // Such a broker knows nothing of reserved slots, and will grant them to others.
        let outcomes = self.claims.fail_all(&AskError::BrokerLost);
        self.settle(outcomes);
        self.connection_failed(now, ConnectFailure::TooOld);
    }

    /// pi-intercom's broker ignores a one-shot client's label, so the label is sent as a name instead.
    /// It is marked as generated, since that broker would hand a session with an ordinary name the
    /// mail of a disconnected session with the same name.
    fn send_label_as_name(&mut self) {
        let Some(label) = &self.config.name else { return };
        self.conn.send_if_possible(&ClientFrame::Presence {
            name: Some(format!("{label} (one-shot)")),
            runtime_fallback_alias: Some(true),
            status: None,
        });
    }

    /// Tells a new connection what the session had on the last one.
    ///
    /// The order matters. Tasks come first, since claims and waits can belong to them. Slots come
    /// before waits, since a wait could make reclaiming a slot a deadlock.
    fn restore_state(&mut self, now: Instant) {
        self.send_status();
        self.requests.handle_reconnected(now, &mut self.conn);
        let outcomes = self.claims.handle_reconnected(now, &mut self.conn);
        self.settle(outcomes);
        // `Requests::handle_reconnected` has only made the waits due. This declares them.
        self.handle_timeout(now);
    }

    /// Handles the end of a connection, or of an attempt at one: the client retries, or ends.
    ///
    /// The user gets `failure` only if the client has never joined. Once it has, requests fail with
    /// `BrokerLost` whatever the cause, and a failed attempt to reconnect is not logged.
    pub(super) fn connection_failed(&mut self, now: Instant, failure: ConnectFailure) {
        let was_registered = matches!(self.conn.phase(), Phase::Registered(_));
        let urgency = if self.claims.need_a_broker() { Urgency::Urgent } else { Urgency::Normal };

        if self.wants_retry(&failure) {
            let is_scheduled = self.conn.schedule_retry(now, urgency);
            if is_scheduled {
                if was_registered {
                    self.end_connection_state(now);
                }
                return;
            }
        }

        if self.joined.is_none() {
            self.joined = Some(Err(failure));
        }
        self.abort();
    }

    /// Whether another attempt could be of use. `Connection::schedule_retry` may still decline it.
    fn wants_retry(&self, failure: &ConnectFailure) -> bool {
        if self.joined.is_none() {
            // A refusal or an old broker would be the same again, and `Unresponsive` means that the
            // time for all attempts is up.
            return *failure == ConnectFailure::Unreachable;
        }
        if self.is_closed() {
            return false;
        }
        // A one-shot client's ask ends with its connection, so only a claim is worth coming back for.
        !self.config.one_shot || self.claims.need_a_broker()
    }

    /// Ends all that depended on the connection that was just lost.
    fn end_connection_state(&mut self, now: Instant) {
        let outcomes = self.requests.handle_disconnected();
        self.settle(outcomes);
        let outcomes = self.claims.handle_disconnected(now);
        self.settle(outcomes);

        // Whoever has asked this session has lost the broker too, or is told that we have left.
        self.open_asks = OpenAsks::default();
        self.session.notify(Topic::Endings, &mut self.wakes);
        self.warn("lost the broker; reconnecting");
    }
}
