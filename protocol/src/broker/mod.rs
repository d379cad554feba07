//! The broker, without I/O.
//!
//! A [`Router`] takes bytes, the time and the results of disk jobs, and gives out bytes and disk
//! jobs. It owns the connections' buffers too, so back-pressure is a decision that can be tested
//! without sockets.
//!
//! # Parts
//!
//! The router hands each input to the part that owns the state, and passes on what that part
//! reports.
//!
//! | Module | Type | Owns |
//! | --- | --- | --- |
//! | `connections` | `Connections` | Buffers, back-pressure, and the deadlines to register and to close |
//! | `roster` | `Roster` | The sessions, connected or not, and how a name or an id finds one |
//! | `messages` | `Messages` | The checks of a `send`, and the delivery statuses that wait for a receipt |
//! | `history` | `History` | What became of recent messages, for resends, receipts and replies |
//! | `waits` | `Waits` | The ledger, with the asks, other waits, tasks and slots that are in it |
//! | `activities` | `Activities` | What sessions are doing besides their waits, which is only shown |
//! | `mail` | `Mailer` | Each plain message, until it is acknowledged or proves undeliverable |
//! | `router` | `PendingJobs` | What each connection does next, once its disk jobs are done |
//! | `crate::store` | `DiskJobs` | The disk jobs that the driver has yet to take |
//! | `crate::pi` | `Bus` | The namespaces of pi's extensions, and their state |
//!
//! An input that comes with the time, such as a read or a disk job's result, is handled in three
//! stages (`Router::step`). First, whatever is due expires. Then the input itself is applied. Last,
//! the router *settles*: it passes on the events that the parts have queued, such as a frame for a
//! waiter whose target has left.
//!
//! # The path of an ask and its reply
//!
//! 1. [`Router::handle_input`] splits the bytes into frames, and `router/dispatch.rs` hands the
//!    `send` frame to `Messages::send`.
//! 2. `messages/request.rs` checks the frame's fields. `messages/routing.rs` finds the target in
//!    the roster, and asks the history whether this is a resend.
//! 3. `messages/direct.rs` checks that the target has room, and calls `Waits::ask`. That adds the
//!    edge to the ledger, or refuses it with the cycle, in which case nothing has changed.
//! 4. The `message` frame is queued for the target, and the *delivery status* (`delivered` or
//!    `delivery_failed`) for the asker.
//! 5. The reply is a `send` with `replyTo`, and takes the same path back. In step 3,
//!    `Acceptance::close_answered_ask` closes the ask and ends its edge.
//!
//! # The path of mail
//!
//! Asks, and the replies that an asker is waiting for, are passed on in memory. All other messages
//! are *mail*, and so is a reply whose sender has marked it `durable`.
//!
//! 1. After steps 1 and 2 above, `messages/saving.rs` gives it to `Mailer::begin_save`, which
//!    starts a disk job. The sender's connection waits for that job in `router/jobs.rs`.
//! 2. Once the file is synced, `Messages::handle_saved` gives the sender its delivery status, and
//!    `Mailer::accept` puts the mail in its receiver's mailbox.
//! 3. `mail/delivery.rs` sends it when the receiver is connected and has room. If it had to wait,
//!    `mail/loading.rs` first reads it back from the disk.
//! 4. `Mailer::delete` removes it when the receiver acknowledges it. If it cannot be delivered,
//!    `Mailer::bounce` removes it and tells its sender.
//!
//! # Driving a [`Router`]
//!
//! Give it what is on disk with the `restore_*` methods, then report each new connection to
//! [`Router::accept`]. After any method, drain [`Router::poll_event`], and arrange to call
//! [`Router::handle_timeout`] at [`Router::poll_timeout`].
//!
//! To attend to a connection, on [`Event::Attend`] or when its socket is ready:
//! 1. Write [`Router::output`] until it is empty. Report each write to [`Router::handle_written`],
//!    or a failure to [`Router::handle_write_error`].
//! 2. Do what [`Router::need`] says.
//!
//! Carry out each [`Event::Disk`] away from the sockets, in order within its job queue, and report
//! it to [`Router::handle_done`]. Meanwhile, only the connections that need its result wait. The
//! router does not log the failure of a job, so the driver should.
//!
//! To stop, give what can still be read to [`Router::handle_last_input`], call [`Router::stop`],
//! and finish its jobs. Then write what the sockets take, and drop them without telling the router.
//! Otherwise it would tell the remaining clients that the others have left.

mod activities;
mod connections;
mod context;
mod history;
pub(crate) mod identity;
mod key;
mod mail;
mod messages;
mod refusals;
mod roster;
mod router;
mod waits;

use alloc::string::String;
use core::time::Duration;

use unwedge_core::DEFAULT_ASK_TIMEOUT;

pub use self::router::Router;
use crate::ConnId;
use crate::store::{Job, JobId};

/// Half of the 10 s for which pi's client waits for a delivery status, so that a pi sender learns
/// of a missing receipt before it gives up by itself.
const DEFAULT_RECEIPT_TIMEOUT: Duration = Duration::from_secs(5);

/// How a broker behaves.
#[derive(Clone, Debug)]
pub struct Config {
    /// The timeout of asks that name none.
    pub ask_timeout: Duration,
    /// How long to go on with no session before [`Event::Idle`].
    pub idle_exit: Option<Duration>,
    /// How long a delivery status waits for the receipt of a receiver that has promised one.
    pub receipt_timeout: Duration,
    /// Whether to apply pi-intercom's rate limit, write its pending-ask files, and keep a session's
    /// id for the live process that has it.
    pub pi: bool,
    /// The broker's process id, for `status`.
    pub pid: u32,
    /// Random bytes, from which new ids are derived.
    pub seed: [u8; 16],
}

impl Default for Config {
    fn default() -> Self {
        Self {
            ask_timeout: DEFAULT_ASK_TIMEOUT,
            idle_exit: None,
            receipt_timeout: DEFAULT_RECEIPT_TIMEOUT,
            pi: false,
            pid: 0,
            seed: [0; 16],
        }
    }
}

/// Something for the driver to do.
#[derive(Clone, Debug)]
pub enum Event {
    /// The connection has new output, or a new [`Need`].
    Attend(ConnId),
    /// Close the socket. The router has forgotten the connection.
    Drop(ConnId),
    /// Carry out a job on disk.
    Disk(JobId, Job),
    /// Write this line to the log.
    Log(String),
    /// No session has been connected for [`Config::idle_exit`].
    Idle,
}

/// What the driver should do with a connection after writing its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Read when the socket is ready, and call [`Router::handle_input`] or [`Router::handle_eof`].
    Input,
    /// As `Input`, but read now. If nothing is there, call [`Router::handle_silence`].
    SilenceCheck,
    /// It has frames left over. Give other connections a turn, then call [`Router::handle_input`]
    /// with no bytes.
    Turn,
    /// Do not read until the next [`Event::Attend`] or the next write.
    Nothing,
    /// All is written: shut down the write side, and go on as for `Input`.
    Shutdown,
}
