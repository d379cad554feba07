//! The frames, in both directions. Those that only pi's client uses are in `crate::pi`.

use core::ops::Not;

use serde::Deserializer;
use serde::de::{self, DeserializeOwned};
use unwedge_core::{AnyEdge, BrokerStatus, Dependency, Edge, OpenAsk, PoolState};
use uuid::Uuid;

use super::json::{Lenient, Malformed, Object, Raw, Text, encode};
use super::profile::Profile;
use super::reader::field;
use crate::prelude::*;

/// The feature that stands for our additions.
pub const FEATURE: &str = "unwedge-v1";
/// The newest feature of our broker, without which it is too old for our client.
pub const TASKS_FEATURE: &str = "unwedge-tasks-v1";
/// What the broker lists to a stock client.
pub(crate) const STOCK_FEATURES: &[&str] = &["extension-bus-v1", "exact-send-v1", FEATURE];
/// What it lists to ours.
pub(crate) const OUR_FEATURES: &[&str] = &[
    "extension-bus-v1",
    "exact-send-v1",
    FEATURE,
    "unwedge-ack-v1",
    "unwedge-pools-v1",
    "unwedge-calls-v1",
    TASKS_FEATURE,
];
/// The feature by which a client promises a receipt for each ask that it reads.
pub const RECEIPTS_FEATURE: &str = "unwedge-receipts-v1";

/// Whether a `register` or a `registered` lists a feature, however malformed the rest is.
pub(crate) fn has_feature(frame: &Object<'_>, feature: &str) -> bool {
    let features: Vec<Lenient<String>> = field(frame, "features").unwrap_or_default();
    features.iter().any(|name| name.0.as_deref() == Some(feature))
}

/// Which frames the other end understands. On disk, it is the flag `unwedge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "bool", into = "bool")]
pub enum Dialect {
    /// Only pi-intercom's.
    #[default]
    Stock,
    /// Our additions too.
    Unwedge,
}

impl Dialect {
    /// That of a `register` or a `registered`.
    pub(crate) fn of(frame: &Object<'_>) -> Self {
        has_feature(frame, FEATURE).into()
    }
}

impl From<bool> for Dialect {
    fn from(unwedge: bool) -> Self {
        if unwedge { Self::Unwedge } else { Self::Stock }
    }
}

impl From<Dialect> for bool {
    fn from(dialect: Dialect) -> Self {
        dialect == Dialect::Unwedge
    }
}

/// Declares the frames of one direction. Serde's own reading of a `type` tag buffers the fields,
/// which loses their text, so it is derived with no tag, and our deserializer finds the variant.
macro_rules! frames {
    ($(#[$doc:meta])* pub enum $name:ident<'a> $variants:tt) => {
        $(#[$doc])*
        #[derive(Debug, Serialize)]
        #[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
        pub enum $name<'a> $variants

        const _: () = {
            type Frame<'a> = $name<'a>;

            #[derive(Deserialize)]
            #[serde(remote = "Frame", rename_all = "snake_case", rename_all_fields = "camelCase")]
            #[serde(bound(deserialize = "'de: 'a"))]
            enum Untagged<'a> $variants

            impl<'a> Frame<'a> {
                pub fn decode(frame: &Object<'a>) -> Result<Self, Malformed> {
                    Untagged::deserialize(frame)
                }

                pub fn encode(&self) -> String {
                    encode(self)
                }
            }
        };
    };
}

frames! {
    /// A frame from a client.
    pub enum ClientFrame<'a> {
        Register(Register<'a>),
        Unregister,
        Health { request_id: Text<'a> },
        List { request_id: Text<'a> },
        /// These are the fields that our client sets. [`Profile`] knows them all.
        Presence {
            #[serde(skip_serializing_if = "Option::is_none")]
            name: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            runtime_fallback_alias: Option<bool>,
            #[serde(skip_serializing_if = "Option::is_none")]
            status: Option<Text<'a>>,
        },
        Send(Send<'a>),
        CancelAsk { message_id: String },
        CancelMessage { message_id: String },
        MessageReceipt { receipt: Raw<'a> },
        ReleaseAsk { message_id: String },
        DeclareWait(DeclareWait),
        DeclareAny(DeclareAny),
        Acquire(Acquire),
        Claims { lease: Lease, wait_ids: Vec<String> },
        BlockAsk { wait_id: String, message_id: String },
        BeginTask(BeginTask),
        BeginCall { wait_id: String, call: String },
        EndWait { wait_id: String },
        MailAck { mail_id: u64 },
        MailAttempts { mail_id: u64, attempts: u32 },
        MailReject { mail_id: u64 },
        Read { bytes: u64 },
        Graph { request_id: Text<'a> },
        Status { request_id: Text<'a> },
        #[serde(other)]
        Other,
    }
}

impl ClientFrame<'_> {
    /// Whether it is one of our additions, on which a stock broker would drop the connection.
    pub(crate) fn is_addition(&self) -> bool {
        use ClientFrame::*;
        !matches!(
            self,
            Register(_)
                | Unregister
                | Health { .. }
                | List { .. }
                | Presence { .. }
                | Send(_)
                | CancelAsk { .. }
                | CancelMessage { .. }
                | MessageReceipt { .. }
                | Other
        )
    }

    /// The id that the client has chosen for a request that this opens.
    pub(crate) fn new_wait_id(&self) -> Option<&str> {
        match self {
            Self::BlockAsk { wait_id, .. }
            | Self::BeginCall { wait_id, .. }
            | Self::BeginTask(BeginTask { wait_id, .. })
            | Self::DeclareWait(DeclareWait { wait_id, .. })
            | Self::DeclareAny(DeclareAny { wait_id, .. })
            | Self::Acquire(Acquire { wait_id, .. }) => Some(wait_id),
            _ => None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Register<'a> {
    pub session_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope_id: Option<String>,
    #[serde(borrow)]
    pub session: Raw<'a>,
    #[serde(skip_deserializing)]
    pub features: &'static [&'static str],
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub one_shot: Lenient<bool>,
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub resume: Lenient<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
}

/// A `send`, but for the two fields of an exact one.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Send<'a> {
    #[serde(borrow)]
    pub to: Cow<'a, str>,
    pub message: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<serde_json::Number>,
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub durable: Lenient<bool>,
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub released: Lenient<bool>,
    /// The wait for any that is to end with this ask.
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub wait_id: Lenient<String>,
    #[serde(skip_serializing_if = "Lenient::is_none")]
    pub task: Lenient<String>,
}

/// A task of the session, or of its `task`. Others can declare a wait through its `call`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BeginTask {
    pub wait_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub background: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
}

/// A wait for the session `to`, or by the session `from` or the one that has this `call` open.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeclareWait {
    pub wait_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub exact: bool,
}

/// A wait for any of the sessions in `to`, or else for the end of any of the `asks`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeclareAny {
    pub wait_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asks: Vec<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub exact: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Acquire {
    pub wait_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    pub pool: String,
    pub slots: u64,
    /// Without one, it does not wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reclaim: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
}

/// Names a file in the broker's folder, which a client keeps locked for as long as it has claims. The
/// system unlocks it once that client's processes are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Lease(pub Uuid);

impl TryFrom<String> for Lease {
    type Error = Malformed;

    fn try_from(name: String) -> Result<Self, Malformed> {
        Uuid::try_parse(&name).map(Self).map_err(|_| Malformed("lease"))
    }
}

impl From<Lease> for String {
    fn from(lease: Lease) -> Self {
        lease.0.to_string()
    }
}

frames! {
    /// A frame from the broker.
    pub enum BrokerFrame<'a> {
        HealthOk { request_id: Text<'a>, protocol: &'a str, version: u32 },
        Registered {
            session_id: String,
            #[serde(skip_deserializing)]
            features: &'static [&'static str],
        },
        Error {
            error: String,
            #[serde(default, skip_serializing_if = "Not::not")]
            replaced: bool,
        },
        Sessions { request_id: Text<'a>, sessions: Vec<Cow<'a, Profile>> },
        Message(Envelope<'a>),
        Delivered {
            message_id: Cow<'a, str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            delivery: Option<Delivery>,
            #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
            retryable: Option<bool>,
            #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
            outcome_known: Option<bool>,
            #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
            demoted: Option<&'static str>,
        },
        DeliveryFailed {
            message_id: Cow<'a, str>,
            reason: String,
            code: Option<Code>,
            delivery: Option<Delivery>,
            retryable: Option<bool>,
            #[serde(skip_serializing_if = "Option::is_none")]
            suggestion: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            cycle: Option<Vec<WirePeer>>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            candidates: Vec<WirePeer>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            #[serde(deserialize_with = "if_known")]
            dependencies: Vec<Dependency<WirePeer>>,
            #[serde(skip_serializing_if = "Option::is_none")]
            target: Option<String>,
            outcome_known: Option<bool>,
        },
        MessageLost { message_id: String, to: WirePeer, cause: Lenient<Loss>, reason: String },
        MessageControl { from: Cow<'a, Profile>, control: Control },
        MessageReceipt { from: Cow<'a, Profile>, receipt: Raw<'a> },
        AskEnded {
            message_id: String,
            reason: Lenient<AskEnding>,
            #[serde(skip_serializing_if = "Option::is_none")]
            peer: Option<WirePeer>,
        },
        AskWithdrawn { from_id: String, message_id: String },
        WaitDeclared { wait_id: String, peer: WirePeer },
        AnyDeclared { wait_id: String, peers: Vec<WirePeer> },
        SlotGranted {
            wait_id: String,
            /// Whether the broker has found the claim's lease locked, and will watch it.
            #[serde(default, skip_serializing_if = "Not::not")]
            leased: bool,
        },
        WaitEnded { wait_id: String, peer: WirePeer },
        Graph {
            request_id: Text<'a>,
            sessions: Vec<WirePeer>,
            #[serde(deserialize_with = "with_nulls")]
            edges: Vec<Edge>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            any_waits: Vec<AnyEdge>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pools: Vec<PoolState>,
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            open_asks: Vec<OpenAsk>,
            more: bool,
        },
        Status { request_id: Text<'a>, status: BrokerStatus },
        /// One that our client has no use for, or that a later broker has added.
        #[serde(other)]
        Other,
    }
}

impl BrokerFrame<'_> {
    pub fn error(error: impl ToString) -> Self {
        Self::Error { error: error.to_string(), replaced: false }
    }
}

/// A message on its way to its receiver.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope<'a> {
    pub from: Cow<'a, Profile>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub one_shot: bool,
    /// It is written as `{}`, which `around` fills.
    #[serde(borrow, serialize_with = "empty_object")]
    pub message: Raw<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mail_id: Option<u64>,
    /// How often it has been taken and not acknowledged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
}

impl<'a> Envelope<'a> {
    /// One with none of our additions, and no message yet.
    pub(crate) fn new(from: &'a Profile) -> Self {
        let (from, message) = (Cow::Borrowed(from), Raw("{}"));
        Self { from, one_shot: false, message, timeout_ms: None, mail_id: None, attempts: None }
    }

    /// Itself, without the fields that a receiver of this dialect does not know.
    pub(crate) fn in_dialect(self, dialect: Dialect) -> Self {
        match dialect {
            Dialect::Unwedge => self,
            Dialect::Stock => {
                Self { one_shot: false, timeout_ms: None, mail_id: None, attempts: None, ..self }
            }
        }
    }

    /// Its frame, with a message that has been checked. Serde would check it again, which costs a
    /// fifth of the broker's work. Only numbers follow its place.
    pub(crate) fn around(self, message: &str) -> String {
        let mut frame = BrokerFrame::Message(self).encode();
        frame.insert_str(frame.rfind('{').unwrap_or_default() + 1, &message[1..message.len() - 1]);
        frame
    }
}

fn empty_object<S: serde::Serializer>(_: &Raw, out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(None::<((), ())>)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    SocketDelivered,
    Queued,
    Failed,
    #[serde(other)]
    Unknown,
}

/// Why a request was refused. Clients match on these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    EInvalidMessage,
    EInvalidTarget,
    ETargetNotFound,
    EAmbiguousTarget,
    ETargetRebound,
    ETargetDisconnected,
    EMutualAsk,
    EReplyTarget,
    ESupersedeTarget,
    EMessageIdReuse,
    EDeliveryCancelled,
    EDeliverySuperseded,
    ENotCancellable,
    ETooLarge,
    EMailboxFull,
    ETargetBusy,
    EReceiptTimeout,
    EReceiverDisconnected,
    EInvalidPool,
    ENoSlot,
    EAskEnded,
    #[serde(other)]
    Unknown,
}

impl Code {
    /// Whether the message went out, and may or may not have arrived.
    pub fn is_unconfirmed(self) -> bool {
        matches!(self, Self::EReceiptTimeout | Self::EReceiverDisconnected)
    }
}

/// Why the broker has given up on a message that it had accepted.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    #[error("nobody took it within 24 hours")]
    Expired,
    #[error("its receiver left, and keeps no mailbox")]
    NoMailbox,
    #[error("the broker cannot read it back from its disk")]
    Unreadable,
    #[error("its receiver has given up on it, so it is in the broker's set-aside folder")]
    SetAside,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Control {
    pub action: Lenient<ControlAction>,
    pub message_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded_by: Option<String>,
    pub timestamp: Lenient<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControlAction {
    Cancel,
    Supersede,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AskEnding {
    TimedOut,
    TargetLeft,
}

/// A [`Peer`] on the wire, where what is absent is left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WirePeer {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    one_shot: bool,
}

impl From<&Peer> for WirePeer {
    fn from(peer: &Peer) -> Self {
        let (id, name) = (peer.id().into(), peer.name().map(Into::into));
        Self { id, name, one_shot: peer.is_one_shot() }
    }
}

impl From<WirePeer> for Peer {
    fn from(WirePeer { id, name, one_shot }: WirePeer) -> Self {
        Self::new(id, name, one_shot)
    }
}

/// An edge's `remainingMs` is the one field that may be `null`.
fn with_nulls<'a, D: Deserializer<'a>, T: DeserializeOwned>(list: D) -> Result<Vec<T>, D::Error> {
    serde_json::from_str(Raw::deserialize(list)?.0).map_err(de::Error::custom)
}

/// A list that only explains, and so is left out if a later broker has added a kind of item.
fn if_known<'a, D: Deserializer<'a>, T: DeserializeOwned>(list: D) -> Result<Vec<T>, D::Error> {
    Ok(with_nulls(list).unwrap_or_default())
}
