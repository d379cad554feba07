//! The open requests of one direction, and their ids.
//!
//! A request keeps its id, unless its receiver may still answer an earlier one by that id. Then it
//! travels under an alias, so that neither answer can be taken for the other.

use crate::prelude::*;
use crate::rpc::{Id, Message, Pass};

/// A request's place in the order of arrival. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Serial(u64);

#[derive(Debug)]
pub(super) struct Request<T> {
    /// Its id, as its sender wrote it.
    pub(super) written: String,
    /// Its id, as its receiver knows it.
    pub(super) wire: Id,
    is_aliased: bool,
    pub(super) arrived: Instant,
    pub(super) data: T,
}

impl<T> Request<T> {
    /// A message from its sender that names it by `id`, for its receiver.
    pub(super) fn outward(&self, message: &Message<'_>, id: Raw<'_>) -> Pass {
        if self.is_aliased {
            Pass::Changed(message.with(id, &self.wire.0))
        } else {
            Pass::AsWritten
        }
    }

    /// A message from its receiver that names it by `id`, for its sender.
    pub(super) fn homeward(&self, message: &Message<'_>, id: Raw<'_>) -> Pass {
        if self.is_aliased {
            Pass::Changed(message.with(id, &self.written))
        } else {
            Pass::AsWritten
        }
    }
}

/// What an id means to the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Open(Serial),
    /// It may yet answer, and nobody waits for that.
    Abandoned,
}

#[derive(Debug)]
pub(super) struct Open<T> {
    requests: BTreeMap<Serial, Request<T>>,
    ids: Map<Id, Status>,
    /// The oldest first.
    abandoned: VecDeque<Id>,
    limit: usize,
    next: Serial,
    aliases_made: u64,
}

impl<T> Open<T> {
    pub(super) fn new(limit: usize) -> Self {
        let (requests, ids, abandoned, next, aliases_made) = Default::default();
        Self { requests, ids, abandoned, limit, next, aliases_made }
    }

    pub(super) fn is_full(&self) -> bool {
        self.requests.len() >= self.limit
    }

    pub(super) fn insert(&mut self, now: Instant, id: Raw<'_>, data: T) -> (Serial, &Request<T>) {
        let (serial, own) = (self.next, Id::of(id));
        self.next.0 += 1;
        let is_aliased = self.ids.contains_key(&own);
        let wire = if is_aliased { self.unused_id() } else { own };
        self.ids.insert(wire.clone(), Status::Open(serial));
        let request = Request { written: id.0.into(), wire, is_aliased, arrived: now, data };
        (serial, self.requests.entry(serial).or_insert(request))
    }

    fn unused_id(&mut self) -> Id {
        loop {
            self.aliases_made += 1;
            let id = Id(format!("\"unwedge-{}\"", self.aliases_made));
            if !self.ids.contains_key(&id) {
                return id;
            }
        }
    }

    /// An id for a request of our own.
    pub(super) fn reserve(&mut self) -> Id {
        let id = self.unused_id();
        self.abandon(id.clone());
        id
    }

    /// What the receiver means by an id.
    pub(super) fn status(&self, id: Raw<'_>) -> Option<Status> {
        let id = Id::of(id);
        self.ids.get(&id).or_else(|| self.ids.get(&id.as_number()?)).copied()
    }

    /// The request that the sender means by an id.
    pub(super) fn named_by_sender(&self, id: Raw<'_>) -> Option<Serial> {
        let id = Id::of(id);
        let is_named = |it: &Request<T>| it.is_aliased && Id::of(Raw(&it.written)) == id;
        match self.ids.get(&id) {
            Some(Status::Open(serial)) if !self.requests[serial].is_aliased => Some(*serial),
            _ => self.iter().find(|(_, request)| is_named(request)).map(|(serial, _)| serial),
        }
    }

    /// The oldest first.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = (Serial, &Request<T>)> {
        self.requests.iter().map(|(serial, request)| (*serial, request))
    }

    pub(super) fn has(&self, wire: &Id) -> bool {
        matches!(self.ids.get(wire), Some(Status::Open(_)))
    }

    pub(super) fn get(&self, serial: Serial) -> Option<&Request<T>> {
        self.requests.get(&serial)
    }

    pub(super) fn get_mut(&mut self, serial: Serial) -> Option<&mut Request<T>> {
        self.requests.get_mut(&serial)
    }

    /// Ends a request, and frees its id.
    pub(super) fn remove(&mut self, serial: Serial) -> Option<Request<T>> {
        let request = self.requests.remove(&serial)?;
        self.ids.remove(&request.wire);
        Some(request)
    }

    /// Keeps a free id from being used again, until as many newer ones as the limit have come.
    pub(super) fn abandon(&mut self, id: Id) {
        if self.abandoned.len() >= self.limit
            && let Some(oldest) = self.abandoned.pop_front()
        {
            self.ids.remove(&oldest);
        }
        self.ids.insert(id.clone(), Status::Abandoned);
        self.abandoned.push_back(id);
    }

    /// The receiver is gone, and so are its late answers.
    pub(super) fn forget_abandoned(&mut self) {
        for id in self.abandoned.drain(..) {
            self.ids.remove(&id);
        }
    }
}
