//! The extension bus, over which pi's extensions talk to their copies in other sessions.
//!
//! A session joins *namespaces*. A member can publish a payload to all members, or to the one that
//! is the namespace's *owner*. Only the owner may commit the namespace's stored state. The owner is
//! the member that has been registered longest, among those that have offered to be.
//!
//! Each new owner gets a random *epoch*, which it must repeat in its commits. So a commit that was
//! prepared under an earlier ownership is refused.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::frame::{
    Audience, BusRequest, Capability, Ownership, PayloadRequest, PiFrame, is_valid_namespace,
    parse_capabilities,
};
use super::state::{State, States, namespace_key};
use crate::ConnId;
use crate::broker::identity::{Connected, UuidSource};
use crate::frame::{BrokerFrame, Malformed, Object, Raw, decode, encode};
use crate::hash::Map;
use crate::limits::{self, truncate_to_bytes};
use crate::store::{Job, JobResult, RecordError};

/// The most bytes in a published payload. The refusal in `prepare_publication` names this size.
const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// The most bytes in a namespace's state. The refusal in `begin_commit` names this size.
const MAX_STATE_BYTES: usize = 64 << 10;

/// Why a request has failed, in the words that its client is sent.
type Reason = &'static str;

/// The namespace of a commit, kept while its state is on its way to the disk.
#[derive(Clone, Debug)]
pub(crate) struct Commit {
    key: String,
    name: String,
}

/// A published payload, ready to send.
struct Publication {
    audience: Vec<ConnId>,
    frame: String,
}

#[derive(Clone, Debug, Default)]
struct Namespace {
    /// By [`Connected::order`], so the longest registered is first.
    members: BTreeMap<u64, Member>,
    owner: Option<Owner>,
}

#[derive(Clone, Debug)]
struct Member {
    conn: ConnId,
    session_id: String,
    /// Whether it may be the owner.
    is_eligible: bool,
}

#[derive(Clone, Debug)]
struct Owner {
    conn: ConnId,
    ownership: Ownership,
}

/// # Invariants
///
/// - No namespace is empty, and each one's owner is its first eligible member.
/// - `joined` has one name for each membership, and no empty set.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bus {
    /// By [`namespace_key`].
    namespaces: Map<String, Namespace>,
    /// The names of each session's namespaces, by [`Connected::order`].
    joined: Map<u64, BTreeSet<String>>,
    states: States,
    /// The source of owners' epochs.
    epochs: UuidSource,
    output: VecDeque<(ConnId, Arc<str>)>,
}

impl Bus {
    pub(crate) fn new(seed: [u8; 16]) -> Self {
        // The seed is inverted, or the epochs would repeat the ids that the router derives from it.
        Self { epochs: UuidSource(seed.map(|byte| !byte)), ..Self::default() }
    }

    /// The next frame to send, with its receiver.
    pub(crate) fn poll_frame(&mut self) -> Option<(ConnId, Arc<str>)> {
        self.output.pop_front()
    }

    /// Takes back the file `name` of the state folder, or the contents of its backup.
    pub(crate) fn restore_state(&mut self, name: &str, contents: &[u8]) -> Result<(), RecordError> {
        self.states.restore(name, contents)
    }

    /// Handles one of the bus's frames. For a valid commit it returns a job, whose result the
    /// caller must give to [`Self::finish_commit`].
    pub(crate) fn handle_frame(
        &mut self,
        now_ms: u64,
        session: Connected,
        frame: &Object,
    ) -> Result<Option<(Job, Commit)>, Malformed> {
        match decode(frame)? {
            BusRequest::SetNamespaces { extensions } => {
                self.set_namespaces(session, &parse_capabilities(extensions)?);
            }
            BusRequest::Publish(request) => match self.prepare_publication(session, &request) {
                Ok(publication) => self.send(&publication.audience, &publication.frame),
                Err(reason) => self.send(&[session.conn], &BrokerFrame::error(reason).encode()),
            },
            BusRequest::Commit(request) => {
                // The answer repeats the name even if that is invalid, so the name is cut to fit in
                // a frame. A missing name is repeated as empty, and `begin_commit` refuses it.
                let name = truncate_to_bytes(
                    request.namespace.0.as_deref().unwrap_or_default(),
                    limits::ID,
                );
                let commit =
                    Commit { key: namespace_key(&session.identity.scope, name), name: name.into() };
                match self.begin_commit(now_ms, session, &request) {
                    Ok(job) => return Ok(Some((job, commit))),
                    Err(reason) => self.send_commit_result(session.conn, &commit, Err(reason)),
                }
            }
        }
        Ok(None)
    }

    /// Makes a session a member of exactly these namespaces.
    pub(crate) fn set_namespaces(&mut self, session: Connected, capabilities: &[Capability]) {
        let old_names = self.joined.remove(&session.order).unwrap_or_default();
        for name in &old_names {
            if !capabilities.iter().any(|entry| entry.namespace == *name) {
                self.set_membership(session, name, None);
            }
        }

        let mut names = BTreeSet::new();
        for Capability { namespace: name, .. } in capabilities {
            // A namespace may be listed twice. The session is eligible if either entry says so.
            let is_first_entry = names.insert(name.clone());
            if !is_first_entry {
                continue;
            }
            let is_eligible =
                capabilities.iter().any(|entry| entry.namespace == *name && entry.owner_eligible);
            let member =
                Member { conn: session.conn, session_id: session.identity.id.clone(), is_eligible };
            self.set_membership(session, name, Some(member));
            self.send_state(&[session.conn], &namespace_key(&session.identity.scope, name), name);
        }

        if !names.is_empty() {
            self.joined.insert(session.order, names);
        }
    }

    /// Adds, replaces or removes a session's membership. Then it names the owner to all members if
    /// the owner has changed, and otherwise only to the session, if that is a member.
    fn set_membership(&mut self, session: Connected, name: &str, member: Option<Member>) {
        let key = namespace_key(&session.identity.scope, name);
        let mut namespace = self.namespaces.remove(&key).unwrap_or_default();
        match member {
            Some(member) => namespace.members.insert(session.order, member),
            None => namespace.members.remove(&session.order),
        };

        let owner_has_changed = namespace.update_owner(&mut self.epochs);
        let mut audience = namespace.member_conns();
        if !owner_has_changed {
            audience.retain(|&conn| conn == session.conn);
        }
        let frame = PiFrame::ExtensionOwner { namespace: name, owner: namespace.ownership() };
        self.send(&audience, &encode(&frame));

        if !namespace.members.is_empty() {
            self.namespaces.insert(key, namespace);
        }
    }

    fn prepare_publication(
        &self,
        sender: Connected,
        request: &PayloadRequest,
    ) -> Result<Publication, Reason> {
        let name = self.requested_name(sender, request)?;
        let audience = request.audience.0.ok_or("Invalid audience")?;
        let payload = request
            .compact_payload(MAX_MESSAGE_BYTES)
            .ok_or("Invalid extension payload or payload exceeds 16 KiB limit")?;
        let namespace = self.joined_namespace(sender, name)?;

        if request.owner_only.0 == Some(true) {
            let owner = namespace.owner()?;
            let epoch = request.owner_epoch.0.as_deref();
            owner.check(sender, epoch.ok_or("ownerEpoch required for owner-only messages")?)?;
        }

        let audience = match audience {
            Audience::Owner => Vec::from([namespace.owner()?.conn]),
            Audience::Capable => namespace.member_conns(),
        };
        let frame = encode(&PiFrame::ExtensionMessage {
            namespace: name,
            owner: namespace.ownership(),
            from_session_id: &sender.identity.id,
            payload: Raw(&payload),
        });
        Ok(Publication { audience, frame })
    }

    fn begin_commit(
        &mut self,
        now_ms: u64,
        session: Connected,
        request: &PayloadRequest,
    ) -> Result<Job, Reason> {
        let name = self.requested_name(session, request)?;
        let epoch = request.owner_epoch.0.as_deref().ok_or("Invalid ownerEpoch")?;
        let expected_revision = request.expected_revision.0.ok_or("Invalid expectedRevision")?;
        let payload = request
            .compact_payload(MAX_STATE_BYTES)
            .ok_or("Invalid extension state or payload exceeds 64 KiB limit")?;
        self.joined_namespace(session, name)?.owner()?.check(session, epoch)?;

        self.states.begin_save(State {
            key: namespace_key(&session.identity.scope, name),
            // `begin_save` refuses this unless it is the revision after the current one.
            revision: expected_revision.saturating_add(1),
            updated_at: now_ms,
            payload,
        })
    }

    /// Takes the result of a commit's job, and tells the committer on `conn`. If the state has been
    /// saved, all members get it.
    pub(crate) fn finish_commit(&mut self, conn: ConnId, commit: &Commit, result: &JobResult) {
        if let Err(error) = result {
            self.states.abandon_save(&commit.key);
            let reason = format!("Failed to persist extension state: {error}");
            self.send_commit_result(conn, commit, Err(&reason));
            return;
        }

        self.states.finish_save(&commit.key);
        self.send_commit_result(conn, commit, Ok(()));
        if let Some(namespace) = self.namespaces.get(&commit.key) {
            self.send_state(&namespace.member_conns(), &commit.key, &commit.name);
        }
    }

    /// The namespace that a request names. It is refused if that name is invalid, or if the session
    /// is in no namespace at all, for which pi-intercom has a reason of its own.
    fn requested_name<'a>(
        &self,
        session: Connected,
        request: &'a PayloadRequest,
    ) -> Result<&'a str, Reason> {
        if !self.joined.contains_key(&session.order) {
            return Err("Session has not advertised extension capability");
        }
        match &request.namespace.0 {
            Some(name) if is_valid_namespace(name) => Ok(name),
            _ => Err("Invalid namespace"),
        }
    }

    fn joined_namespace(&self, session: Connected, name: &str) -> Result<&Namespace, Reason> {
        match self.namespaces.get(&namespace_key(&session.identity.scope, name)) {
            Some(namespace) if namespace.members.contains_key(&session.order) => Ok(namespace),
            _ => Err("Sender does not have capability for this namespace"),
        }
    }

    /// Sends a namespace's state, if it has any.
    fn send_state(&mut self, audience: &[ConnId], key: &str, name: &str) {
        let Some(state) = self.states.get(key) else { return };
        let frame = encode(&PiFrame::ExtensionState {
            namespace: name,
            revision: state.revision,
            payload: Raw(&state.payload),
        });
        self.send(audience, &frame);
    }

    fn send_commit_result(&mut self, conn: ConnId, commit: &Commit, result: Result<(), &str>) {
        let frame = encode(&PiFrame::ExtensionStateResult {
            namespace: &commit.name,
            committed: result.is_ok(),
            revision: self.states.revision(&commit.key),
            reason: result.err(),
        });
        self.send(&[conn], &frame);
    }

    fn send(&mut self, audience: &[ConnId], frame: &str) {
        let frame = Arc::<str>::from(frame);
        for &conn in audience {
            self.output.push_back((conn, frame.clone()));
        }
    }

    pub(crate) fn assert_invariants(&self) {
        let mut memberships = 0;
        for (key, namespace) in &self.namespaces {
            assert!(!namespace.members.is_empty(), "{key} is empty");
            assert!(namespace.has_right_owner(), "{key} has the wrong owner");
            memberships += namespace.members.len();
        }
        assert!(self.joined.values().all(|names| !names.is_empty()));
        assert_eq!(self.joined.values().map(BTreeSet::len).sum::<usize>(), memberships);
    }
}

impl Namespace {
    fn member_conns(&self) -> Vec<ConnId> {
        self.members.values().map(|member| member.conn).collect()
    }

    fn owner(&self) -> Result<&Owner, Reason> {
        self.owner.as_ref().ok_or("No owner for this namespace")
    }

    fn ownership(&self) -> Option<&Ownership> {
        self.owner.as_ref().map(|owner| &owner.ownership)
    }

    fn first_eligible(&self) -> Option<&Member> {
        self.members.values().find(|member| member.is_eligible)
    }

    /// Whether the owner is the first eligible member, on that member's current connection.
    fn has_right_owner(&self) -> bool {
        let owner_conn = self.owner.as_ref().map(|owner| owner.conn);
        owner_conn == self.first_eligible().map(|member| member.conn)
    }

    /// Chooses the owner anew after a change of members, and returns whether it has changed.
    fn update_owner(&mut self, epochs: &mut UuidSource) -> bool {
        if self.has_right_owner() {
            return false;
        }
        self.owner = None;
        if let Some(member) = self.first_eligible() {
            let ownership =
                Ownership { owner_id: member.session_id.clone(), owner_epoch: epochs.next() };
            self.owner = Some(Owner { conn: member.conn, ownership });
        }
        true
    }
}

impl Owner {
    /// Checks that `session` is this owner, and knows its current epoch.
    fn check(&self, session: Connected, epoch: &str) -> Result<(), Reason> {
        if self.conn != session.conn || self.ownership.owner_epoch != epoch {
            return Err("Owner validation failed");
        }
        Ok(())
    }
}
