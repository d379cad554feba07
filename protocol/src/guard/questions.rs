//! The server's open requests, and whether it waits for the client because of them.

use super::Limits;
use super::open::{Open, Request, Serial, Status};
use crate::frame::Raw;
use crate::prelude::*;

/// For how long an unanswered question counts as the server's waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wait {
    Never,
    /// While a call before this one is open, which may have caused it. Otherwise a client that
    /// ignores one `roots/list` would turn the timeout off.
    ForCallsBefore(Serial),
    /// It takes a person or a model.
    Always,
}

#[derive(Debug)]
pub(super) struct Questions {
    open: Open<Wait>,
    by_wait: BTreeSet<(Wait, Serial)>,
    max_time: Duration,
}

impl Questions {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            open: Open::new(limits.max_open),
            by_wait: BTreeSet::new(),
            max_time: limits.max_time,
        }
    }

    pub(super) fn open(&self) -> &Open<Wait> {
        &self.open
    }

    pub(super) fn insert(
        &mut self,
        now: Instant,
        id: Raw<'_>,
        method: &str,
        next_call: Serial,
    ) -> &Request<Wait> {
        let wait = match method {
            "ping" => Wait::Never,
            "elicitation/create" | "sampling/createMessage" => Wait::Always,
            _ => Wait::ForCallsBefore(next_call),
        };
        let (serial, request) = self.open.insert(now, id, wait);
        self.by_wait.insert((wait, serial));
        request
    }

    /// Removes the one that the client answers by this id.
    pub(super) fn answered(&mut self, id: Raw<'_>) -> Option<Request<Wait>> {
        let Status::Open(serial) = self.open.status(id)? else { return None };
        self.remove(serial)
    }

    fn remove(&mut self, serial: Serial) -> Option<Request<Wait>> {
        self.open.remove(serial).inspect(|request| _ = self.by_wait.remove(&(request.data, serial)))
    }

    /// Removes one that the client may yet answer.
    pub(super) fn abandon(&mut self, serial: Serial) -> Option<Request<Wait>> {
        self.remove(serial).inspect(|request| self.open.abandon(request.wire.clone()))
    }

    pub(super) fn keep_the_server_waiting(&self, oldest_call: Option<Serial>) -> bool {
        match self.by_wait.last() {
            None | Some((Wait::Never, _)) => false,
            Some((Wait::ForCallsBefore(next), _)) => oldest_call.is_some_and(|call| call < *next),
            Some((Wait::Always, _)) => true,
        }
    }

    pub(super) fn next_due(&self) -> Option<(Instant, Serial)> {
        self.open.iter().next().map(|(serial, oldest)| (oldest.arrived + self.max_time, serial))
    }
}
