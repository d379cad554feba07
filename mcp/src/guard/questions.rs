//! The server's open requests, and whether it waits for a person because of them.

use unwedge_core::Inert;

use super::Limits;
use super::open::{Open, Request, Serial, Status};
use crate::prelude::*;

/// The protocol has a person approve each request for sampling.
const FOR_A_PERSON: [&str; 2] = ["elicitation/create", "sampling/createMessage"];

#[derive(Debug)]
pub(super) struct Question {
    method: String,
    /// `None` unless it is for a person.
    pause: Option<Pause>,
}

/// For how long a question for a person stops the server's clock, the shortest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Pause {
    /// While this call or an earlier one is open, which may have caused it. A client that cancels
    /// the call may well forget the question.
    ForCallsUpTo(Serial),
    /// It came with no call open, as for a login.
    Always,
}

#[derive(Debug)]
pub(super) struct Questions {
    open: Open<Question>,
    pauses: BTreeSet<(Pause, Serial)>,
    max_time: Duration,
}

impl Questions {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            open: Open::new(limits.max_open),
            pauses: BTreeSet::new(),
            max_time: limits.max_time,
        }
    }

    pub(super) fn open(&self) -> &Open<Question> {
        &self.open
    }

    pub(super) fn insert(
        &mut self,
        now: Instant,
        id: Raw<'_>,
        method: &str,
        newest_call: Option<Serial>,
    ) -> &Request<Question> {
        let mut question = Question { method: method.chars().take(100).collect(), pause: None };
        if FOR_A_PERSON.contains(&method) {
            question.pause = Some(newest_call.map_or(Pause::Always, Pause::ForCallsUpTo));
        }
        let (serial, request) = self.open.insert(now, id, question);
        if let Some(pause) = request.data.pause {
            self.pauses.insert((pause, serial));
        }
        request
    }

    /// Removes the one that the client answers by this id.
    pub(super) fn answered(&mut self, id: Raw<'_>) -> Option<Request<Question>> {
        let Status::Open(serial) = self.open.status(id)? else { return None };
        self.remove(serial)
    }

    fn remove(&mut self, serial: Serial) -> Option<Request<Question>> {
        let request = self.open.remove(serial)?;
        if let Some(pause) = request.data.pause {
            self.pauses.remove(&(pause, serial));
        }
        Some(request)
    }

    /// Removes one that the client may yet answer.
    pub(super) fn abandon(&mut self, serial: Serial) -> Option<Request<Question>> {
        let request = self.remove(serial)?;
        self.open.abandon(request.wire.clone());
        Some(request)
    }

    pub(super) fn wait_for_a_person(&self, oldest_call: Option<Serial>) -> bool {
        match self.pauses.last() {
            None => false,
            Some((Pause::ForCallsUpTo(newest), _)) => {
                oldest_call.is_some_and(|call| call <= *newest)
            }
            Some((Pause::Always, _)) => true,
        }
    }

    /// A sentence to add to a timeout, if that may be the client's doing.
    pub(super) fn excuse(&self) -> String {
        let mut all = self.open.iter().map(|(_, request)| &request.data.method);
        match all.find(|method| *method != "ping") {
            Some(method) => format!(
                " The server may be waiting for the client, which has not answered its request {}.",
                Inert(method)
            ),
            None => String::new(),
        }
    }

    pub(super) fn next_due(&self) -> Option<(Instant, Serial)> {
        self.open.iter().next().map(|(serial, oldest)| (oldest.arrived + self.max_time, serial))
    }
}
