//! The open requests of one direction, and their ids.
//!
//! A request normally travels under the id that its sender chose. Numbering every request ourselves
//! would be simpler, but then no message would pass as it was written.
//!
//! The exception is an id under which the receiver may still respond to an earlier request. For
//! example, request 7 times out, the guard responds to it, and the client uses 7 again. The second
//! request then travels under an *alias* such as `"unwedge-1"`, so that a late response to the first
//! cannot be taken for its response. To bound memory, only the latest such ids are remembered: as
//! many as there may be open requests.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::String;

use unwedge_core::Instant;
use unwedge_protocol::frame::Raw;

use super::HashMap;
use crate::rpc::{Forward, Id, Message};

/// Numbers the requests of one direction in their order of arrival. Unlike an id, it is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RequestNumber(u64);

impl RequestNumber {
    pub(super) const MIN: Self = Self(0);
    pub(super) const MAX: Self = Self(u64::MAX);
}

/// A request that awaits its response. `T` is what its direction records about it.
#[derive(Debug)]
pub(super) struct OpenRequest<T> {
    pub(super) number: RequestNumber,
    /// The JSON of the id, exactly as the sender wrote it.
    pub(super) sender_id: String,
    /// The id by which the receiver knows the request: the sender's id, or an alias.
    pub(super) receiver_id: Id,
    is_aliased: bool,
    pub(super) arrived: Instant,
    pub(super) data: T,
}

impl<T> OpenRequest<T> {
    /// Translates a message from the request's sender, such as the request itself or a cancel.
    /// `id` is the value in `message` that names the request.
    pub(super) fn translate_for_receiver(&self, message: &Message<'_>, id: Raw<'_>) -> Forward {
        if self.is_aliased {
            Forward::Edited(message.replace(id, &self.receiver_id.0))
        } else {
            Forward::Unchanged
        }
    }

    /// Translates a message from the request's receiver, such as the response. `id` is the value in
    /// `message` that names the request.
    pub(super) fn translate_for_sender(&self, message: &Message<'_>, id: Raw<'_>) -> Forward {
        if self.is_aliased {
            Forward::Edited(message.replace(id, &self.sender_id))
        } else {
            Forward::Unchanged
        }
    }
}

/// Why an id is in use at the receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IdStatus {
    Open(RequestNumber),
    /// The receiver may still respond under this id, but no such response is to be forwarded.
    Abandoned,
}

/// # Invariants
/// - `receiver_ids` holds exactly the id of each open request, and each id in `abandoned`. No id is
///   used twice among those.
/// - There are at most `limit` open requests, and at most `limit` abandoned ids.
#[derive(Debug)]
pub(super) struct RequestTable<T> {
    requests: BTreeMap<RequestNumber, OpenRequest<T>>,
    /// Each id under which the receiver may respond.
    receiver_ids: HashMap<Id, IdStatus>,
    /// The abandoned ids, the oldest first.
    abandoned: VecDeque<Id>,
    limit: usize,
    next_number: RequestNumber,
    /// The number in the last id that we generated.
    last_generated_id: u64,
}

impl<T> RequestTable<T> {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            requests: BTreeMap::new(),
            receiver_ids: HashMap::default(),
            abandoned: VecDeque::new(),
            limit,
            next_number: RequestNumber::MIN,
            last_generated_id: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.requests.len() >= self.limit
    }

    /// The open requests, the oldest first.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &OpenRequest<T>> {
        self.requests.values()
    }

    pub(super) fn get(&self, number: RequestNumber) -> Option<&OpenRequest<T>> {
        self.requests.get(&number)
    }

    pub(super) fn get_mut(&mut self, number: RequestNumber) -> Option<&mut OpenRequest<T>> {
        self.requests.get_mut(&number)
    }

    /// Whether the receiver knows an open request by exactly this id.
    pub(super) fn is_open(&self, receiver_id: &Id) -> bool {
        matches!(self.receiver_ids.get(receiver_id), Some(IdStatus::Open(_)))
    }

    /// Looks up an id that the receiver has written, as in a response.
    pub(super) fn status(&self, receiver_id: Raw<'_>) -> Option<IdStatus> {
        let id = Id::of(receiver_id);
        if let Some(status) = self.receiver_ids.get(&id) {
            return Some(*status);
        }
        // Some receivers respond to request 7 with the id "7".
        self.receiver_ids.get(&id.as_number()?).copied()
    }

    /// Finds the open request with an id that the receiver has written, as in a response.
    pub(super) fn find_by_receiver_id(&self, receiver_id: Raw<'_>) -> Option<RequestNumber> {
        match self.status(receiver_id)? {
            IdStatus::Open(number) => Some(number),
            IdStatus::Abandoned => None,
        }
    }

    /// Finds the open request with an id that the sender has written, as in a cancel.
    pub(super) fn find_by_sender_id(&self, sender_id: Raw<'_>) -> Option<RequestNumber> {
        let id = Id::of(sender_id);
        if let Some(&IdStatus::Open(number)) = self.receiver_ids.get(&id)
            && self.get(number).is_some_and(|request| !request.is_aliased)
        {
            return Some(number);
        }

        // Aliases are rare, so there is no index by the ids that they replace.
        let mut aliased = self.iter().filter(|request| request.is_aliased);
        let request = aliased.find(|request| Id::of(Raw(&request.sender_id)) == id)?;
        Some(request.number)
    }

    /// Opens a request, under an alias if its id is in use. The table must not be full.
    pub(super) fn insert(&mut self, now: Instant, sender_id: Raw<'_>, data: T) -> &OpenRequest<T> {
        debug_assert!(!self.is_full());
        let number = self.next_number;
        self.next_number.0 += 1;

        let id = Id::of(sender_id);
        let is_aliased = self.receiver_ids.contains_key(&id);
        let receiver_id = if is_aliased { self.generate_id() } else { id };
        self.receiver_ids.insert(receiver_id.clone(), IdStatus::Open(number));

        let sender_id = sender_id.0.into();
        let request =
            OpenRequest { number, sender_id, receiver_id, is_aliased, arrived: now, data };
        // The number is new, so this always inserts. Unlike `insert`, it returns the new value.
        self.requests.entry(number).or_insert(request)
    }

    /// Closes a request and frees its id. If the receiver may still respond to it, also call
    /// [`abandon`](Self::abandon).
    pub(super) fn remove(&mut self, number: RequestNumber) -> Option<OpenRequest<T>> {
        let request = self.requests.remove(&number)?;
        self.receiver_ids.remove(&request.receiver_id);
        Some(request)
    }

    /// Keeps a free id from being reused, until `limit` newer ids have been abandoned.
    pub(super) fn abandon(&mut self, receiver_id: Id) {
        debug_assert!(!self.receiver_ids.contains_key(&receiver_id));
        if self.abandoned.len() >= self.limit
            && let Some(oldest) = self.abandoned.pop_front()
        {
            self.receiver_ids.remove(&oldest);
        }
        self.receiver_ids.insert(receiver_id.clone(), IdStatus::Abandoned);
        self.abandoned.push_back(receiver_id);
    }

    /// Frees all abandoned ids. Call it when the receiver has ended, so that no late response can come.
    pub(super) fn forget_abandoned(&mut self) {
        for id in self.abandoned.drain(..) {
            self.receiver_ids.remove(&id);
        }
    }

    /// An id for a request of the guard's own, such as a ping. The id counts as abandoned from the
    /// start, so the response is not forwarded.
    pub(super) fn reserve_id(&mut self) -> Id {
        let id = self.generate_id();
        self.abandon(id.clone());
        id
    }

    fn generate_id(&mut self) -> Id {
        // The sender may use ids of this form too, for example if it is another guard.
        loop {
            self.last_generated_id += 1;
            let id = Id(format!("\"unwedge-{}\"", self.last_generated_id));
            if !self.receiver_ids.contains_key(&id) {
                return id;
            }
        }
    }

    pub(super) fn assert_invariants(&self) {
        for request in self.iter() {
            let status = self.receiver_ids.get(&request.receiver_id);
            assert_eq!(status, Some(&IdStatus::Open(request.number)));
        }
        for id in &self.abandoned {
            let status = self.receiver_ids.get(id);
            assert_eq!(status, Some(&IdStatus::Abandoned), "an abandoned id was reused");
        }
        assert_eq!(self.receiver_ids.len(), self.requests.len() + self.abandoned.len());
        assert!(self.requests.len() <= self.limit && self.abandoned.len() <= self.limit);
    }
}
