//! The I/O drivers of unwedge, written once for every runtime.
//!
//! Depend on `unwedge-tokio` or `unwedge-smol` instead: they export everything here with the
//! runtime parameter `R` filled in.

#![cfg(unix)]

mod ask;
mod broker;
mod client;
mod clock;
mod place;
mod process;
mod runtime;
mod settings;
mod socket;
mod sync;
mod sys;

pub use api::*;
pub use ask::{Ask, Hub, Session, WaitGuard};
pub use broker::{Broker, BrokerBuilder};
pub use client::SessionBuilder;
pub use process::{Command, Running};

/// The items that have no runtime parameter, which each adapter exports as they are.
#[doc(hidden)]
pub mod api {
    pub use unwedge_core::run::{Background, Keep, Output};
    pub use unwedge_core::{BrokerStatus, Cycle, Edge, EdgeKind, Graph, Peer, SessionInfo};
    pub use unwedge_core::{DEFAULT_ASK_TIMEOUT, ParseError, parse_duration, parse_size};

    pub use unwedge_core::{Inert, show_duration};

    pub use crate::ask::error::{AskError, JoinError};
    pub use crate::ask::message::{Attachment, Delivery, Message, MessageId};
    pub use crate::broker::BindError;
    pub use crate::client::ConnectError;
    pub use crate::place::{Place, PlaceError};
    pub use crate::process::{Chunk, Chunks, Outcome, Report, SpawnError, Spill, Stream};
    pub use crate::settings::Settings;
}

/// Internal: how our own crates reach each other. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::runtime::{Interest, Io, Runtime, Timer, recv};
    pub use crate::sys::group_of;
}

/// Internal: exports the whole API for one runtime, so that the adapters cannot drift apart.
#[doc(hidden)]
#[macro_export]
macro_rules! export_api {
    ($runtime:ty) => {
        #[doc(inline)]
        pub use $crate::api::*;

        /// A meeting place for sessions in one process.
        pub type Hub = $crate::Hub<$runtime>;
        /// One agent's place among the others, on a [`Hub`] or through a broker.
        pub type Session = $crate::Session<$runtime>;
        /// Sets up a [`Session`] on a broker.
        pub type SessionBuilder = $crate::SessionBuilder<$runtime>;
        /// A broker, which joins sessions in different processes.
        pub type Broker = $crate::Broker<$runtime>;
        /// Sets up a [`Broker`].
        pub type BrokerBuilder = $crate::BrokerBuilder<$runtime>;
        /// An ask: a future of the reply. Dropping it withdraws the ask.
        pub type Ask = $crate::Ask<$runtime>;
        /// A declared wait, which lasts until this is dropped.
        pub type WaitGuard = $crate::WaitGuard<$runtime>;
        /// A process to run, which will end within timeout + grace + linger and in bounded memory.
        pub type Command = $crate::Command<$runtime>;
        /// A run that goes on in the background. Dropping it kills the run's processes.
        pub type Running = $crate::Running<$runtime>;
    };
}
