//! The server's open requests, and whether it waits for a person because of them.

use unwedge_core::Inert;

use super::Limits;
use super::open::{Open, Request, Serial, Status};
use crate::prelude::*;

#[derive(Debug)]
pub(super) struct Question {
    method: String,
}

impl Question {
    /// The protocol has a person approve each request for sampling.
    fn is_for_a_person(&self) -> bool {
        ["elicitation/create", "sampling/createMessage"].contains(&&*self.method)
    }
}

#[derive(Debug)]
pub(super) struct Questions {
    open: Open<Question>,
    /// How many of those are for a person.
    for_a_person: usize,
    max_time: Duration,
}

impl Questions {
    pub(super) fn new(limits: Limits) -> Self {
        Self { open: Open::new(limits.max_open), for_a_person: 0, max_time: limits.max_time }
    }

    pub(super) fn open(&self) -> &Open<Question> {
        &self.open
    }

    pub(super) fn insert(&mut self, now: Instant, id: Raw<'_>, method: &str) -> &Request<Question> {
        let question = Question { method: method.chars().take(100).collect() };
        self.for_a_person += usize::from(question.is_for_a_person());
        self.open.insert(now, id, question).1
    }

    /// Removes the one that the client answers by this id.
    pub(super) fn answered(&mut self, id: Raw<'_>) -> Option<Request<Question>> {
        let Status::Open(serial) = self.open.status(id)? else { return None };
        self.remove(serial)
    }

    fn remove(&mut self, serial: Serial) -> Option<Request<Question>> {
        let request = self.open.remove(serial)?;
        self.for_a_person -= usize::from(request.data.is_for_a_person());
        Some(request)
    }

    /// Removes one that the client may yet answer.
    pub(super) fn abandon(&mut self, serial: Serial) -> Option<Request<Question>> {
        let request = self.remove(serial)?;
        self.open.abandon(request.wire.clone());
        Some(request)
    }

    pub(super) fn wait_for_a_person(&self) -> bool {
        self.for_a_person > 0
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
