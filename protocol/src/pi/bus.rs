//! The extension bus: namespaces, their members and owners, and what they publish.

use super::frame::{
    Audience, BusRequest, Capability, Ownership, Payload, PiFrame, capabilities, is_namespace,
};
use super::state::{State, States, key};
use crate::ConnId;
use crate::frame::{BrokerFrame, Malformed, Object, Raw, decode, encode};
use crate::limits::{self, clip};
use crate::prelude::*;
use crate::session::{Connected, Uuids};
use crate::store::{Job, RecordError};

/// The error is what the client is told.
type Result<T, E = &'static str> = core::result::Result<T, E>;

const MAX_MESSAGE: usize = 16 << 10;
const MAX_STATE: usize = 64 << 10;

/// A commit that is on its way to the disk.
#[derive(Clone, Debug)]
pub(crate) struct Commit {
    key: String,
    namespace: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Bus {
    /// By [`key`].
    namespaces: Map<String, Namespace>,
    /// The names of each member's namespaces, by its order.
    joined: Map<u64, BTreeSet<String>>,
    states: States,
    epochs: Uuids,
    output: VecDeque<(ConnId, Arc<str>)>,
}

#[derive(Clone, Debug, Default)]
struct Namespace {
    members: BTreeMap<u64, Member>,
    owner: Option<(ConnId, Ownership)>,
}

#[derive(Clone, Debug)]
struct Member {
    conn: ConnId,
    id: String,
    eligible: bool,
}

impl Bus {
    pub(crate) fn new(seed: [u8; 16]) -> Self {
        // Apart from the router's ids, which start from the same seed.
        Self { epochs: Uuids(seed.map(|byte| !byte)), ..Self::default() }
    }

    /// Takes the frames to send, each with its receiver.
    pub(crate) fn frames(&mut self) -> impl Iterator<Item = (ConnId, Arc<str>)> {
        core::iter::from_fn(|| self.output.pop_front())
    }

    pub(crate) fn restore(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        self.states.restore(name, contents)
    }

    /// Takes one of the bus's frames. A commit gives a job, for [`Self::committed`] to follow.
    pub(crate) fn handle(
        &mut self,
        now_ms: u64,
        by: Connected,
        frame: &Object,
    ) -> Result<Option<(Job, Commit)>, Malformed> {
        match decode(frame)? {
            BusRequest::Join { extensions } => self.join(by, &capabilities(extensions)?),
            BusRequest::Publish(request) => match self.publish(by, &request) {
                Ok((audience, frame)) => self.send(audience, &frame),
                Err(error) => self.send([by.conn], &BrokerFrame::error(error).encode()),
            },
            BusRequest::Commit(request) => {
                let name = clip(request.namespace.0.as_deref().unwrap_or_default(), limits::ID);
                let commit = Commit { key: key(&by.who.scope, name), namespace: name.into() };
                match self.commit(now_ms, by, &request) {
                    Ok(job) => return Ok(Some((job, commit))),
                    Err(reason) => self.send_result(by.conn, &commit, Some(reason)),
                }
            }
        }
        Ok(None)
    }

    /// Makes a session a member of exactly these namespaces.
    pub(crate) fn join(&mut self, by: Connected, list: &[Capability]) {
        let names: BTreeSet<_> = list.iter().map(|wanted| wanted.namespace.clone()).collect();
        for name in self.joined.remove(&by.order).unwrap_or_default().difference(&names) {
            self.set_member(by, name, None);
        }
        let mut seen = BTreeSet::new();
        for name in list.iter().map(|wanted| &wanted.namespace).filter(|&name| seen.insert(name)) {
            let eligible = list.iter().any(|it| it.namespace == *name && it.owner_eligible);
            let member = Member { conn: by.conn, id: by.who.id.clone(), eligible };
            self.set_member(by, name, Some(member));
            self.send_state([by.conn], &key(&by.who.scope, name), name);
        }
        self.joined.extend((!names.is_empty()).then_some((by.order, names)));
    }

    /// Names the owner to a new member, and to the others if it has changed.
    fn set_member(&mut self, by: Connected, name: &str, to: Option<Member>) {
        let key = key(&by.who.scope, name);
        let mut space = self.namespaces.remove(&key).unwrap_or_default();
        space.members.remove(&by.order);
        space.members.extend(to.map(|member| (by.order, member)));
        let first = space.members.values().find(|member| member.eligible);
        let changed = first.map(|member| member.conn) != space.owner.as_ref().map(|owner| owner.0);
        if changed {
            space.owner = first.map(|Member { conn, id, .. }| {
                (*conn, Ownership { owner_id: id.clone(), owner_epoch: self.epochs.next() })
            });
        }
        let frame = encode(&PiFrame::ExtensionOwner { namespace: name, owner: space.ownership() });
        self.send(space.conns().filter(|&conn| changed || conn == by.conn), &frame);
        self.namespaces.extend((!space.members.is_empty()).then_some((key, space)));
    }

    fn publish(&self, by: Connected, request: &Payload) -> Result<(Vec<ConnId>, String)> {
        let namespace = self.name_in(by, request)?;
        let audience = request.audience.0.ok_or("Invalid audience")?;
        let payload = request.within(MAX_MESSAGE);
        let payload = payload.ok_or("Invalid extension payload or payload exceeds 16 KiB limit")?;
        let space = self.joined_namespace(by, namespace)?;
        if request.owner_only.0 == Some(true) {
            space.owner()?;
            let epoch = request.owner_epoch.0.as_deref();
            space.check_owner(by, epoch.ok_or("ownerEpoch required for owner-only messages")?)?;
        }
        let audience = match audience {
            Audience::Owner => Vec::from([space.owner()?.0]),
            Audience::Capable => space.conns().collect(),
        };
        let (owner, from_session_id, payload) = (space.ownership(), &*by.who.id, Raw(&payload));
        let frame = PiFrame::ExtensionMessage { namespace, owner, from_session_id, payload };
        Ok((audience, encode(&frame)))
    }

    fn commit(&mut self, now_ms: u64, by: Connected, request: &Payload) -> Result<Job> {
        let name = self.name_in(by, request)?;
        let epoch = request.owner_epoch.0.as_deref().ok_or("Invalid ownerEpoch")?;
        let revision = request.expected_revision.0.ok_or("Invalid expectedRevision")? + 1;
        let payload = request.within(MAX_STATE);
        let payload = payload.ok_or("Invalid extension state or payload exceeds 64 KiB limit")?;
        self.joined_namespace(by, name)?.check_owner(by, epoch)?;
        let namespace = key(&by.who.scope, name);
        self.states.begin_save(State { namespace, revision, updated_at: now_ms, payload })
    }

    /// Takes the result of a commit's job.
    pub(crate) fn committed(&mut self, conn: ConnId, commit: &Commit, saved: Result<(), String>) {
        self.states.end_save(&commit.key, &saved);
        let failure = saved.err().map(|why| format!("Failed to persist extension state: {why}"));
        self.send_result(conn, commit, failure.as_deref());
        let space = self.namespaces.get(&commit.key).filter(|_| failure.is_none());
        let members: Vec<_> = space.into_iter().flat_map(Namespace::conns).collect();
        self.send_state(members, &commit.key, &commit.namespace);
    }

    fn name_in<'a>(&self, by: Connected, of: &'a Payload) -> Result<&'a str> {
        self.joined.get(&by.order).ok_or("Session has not advertised extension capability")?;
        of.namespace.0.as_deref().filter(|name| is_namespace(name)).ok_or("Invalid namespace")
    }

    fn joined_namespace(&self, by: Connected, name: &str) -> Result<&Namespace> {
        let space = self.namespaces.get(&key(&by.who.scope, name));
        let space = space.filter(|space| space.members.contains_key(&by.order));
        space.ok_or("Sender does not have capability for this namespace")
    }

    fn send_state(&mut self, to: impl IntoIterator<Item = ConnId>, key: &str, namespace: &str) {
        if let Some(State { revision, payload, .. }) = self.states.get(key) {
            let (revision, payload) = (*revision, Raw(payload));
            self.send(to, &encode(&PiFrame::ExtensionState { namespace, revision, payload }));
        }
    }

    fn send_result(
        &mut self,
        to: ConnId,
        Commit { key, namespace }: &Commit,
        reason: Option<&str>,
    ) {
        let (committed, revision) = (reason.is_none(), self.states.revision(key));
        let frame = PiFrame::ExtensionStateResult { namespace, committed, revision, reason };
        self.send([to], &encode(&frame));
    }

    fn send(&mut self, to: impl IntoIterator<Item = ConnId>, frame: &str) {
        let frame = Arc::<str>::from(frame);
        self.output.extend(to.into_iter().map(|conn| (conn, frame.clone())));
    }
}

impl Namespace {
    fn conns(&self) -> impl Iterator<Item = ConnId> {
        self.members.values().map(|member| member.conn)
    }

    fn ownership(&self) -> Option<&Ownership> {
        self.owner.as_ref().map(|(_, ownership)| ownership)
    }

    fn owner(&self) -> Result<&(ConnId, Ownership)> {
        self.owner.as_ref().ok_or("No owner for this namespace")
    }

    fn check_owner(&self, by: Connected, epoch: &str) -> Result<()> {
        let (conn, ownership) = self.owner()?;
        let owns = *conn == by.conn && ownership.owner_epoch == epoch;
        owns.then_some(()).ok_or("Owner validation failed")
    }
}
