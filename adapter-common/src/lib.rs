//! The I/O drivers of unwedge, written once for every runtime.
//!
//! Depend on `unwedge-tokio` or `unwedge-smol` instead: they export everything here with the
//! runtime parameter `R` filled in.
//!
//! | Module | Job |
//! | --- | --- |
//! | `ask` | `Session` with its futures, and the in-process hub |
//! | `client` | Binds the protocol's client to a socket, as a session's link to a broker |
//! | `broker` | Binds the protocol's router to a listener and a folder |
//! | `process` | `Command`, and the driver of a run |
//! | `os` | All that differs between systems, and all `unsafe` code |
//! | `runtime`, `clock` | What an async runtime has to supply: readiness, timers and async tasks |
//! | `place`, `settings` | Finding the broker's folder, and reading the environment |

#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]
// Some shared helpers are used only by modules that need the `broker` feature.
#![cfg_attr(not(feature = "broker"), allow(dead_code))]

#[macro_use]
mod docs;

mod ask;
#[cfg(feature = "broker")]
mod broker;
#[cfg(feature = "broker")]
mod client;
mod clock;
mod os;
mod place;
mod process;
mod runtime;
mod settings;
mod sync;
mod waker_slot;

pub use api::*;
pub use ask::{Acquire, Ask, AskAny, Call, Hub, Permit, Released, Sending, Session, WaitGuard};
#[cfg(unix)]
pub use process::Adopted;
pub use process::{Command, PipedStdin, PipedStdout, Running, Shell};
#[cfg(feature = "broker")]
pub use {broker::Broker, broker::BrokerBuilder, client::SessionBuilder};

/// The items that have no runtime parameter, which each adapter exports as they are.
#[doc(hidden)]
pub mod api {
    pub use unwedge_core::run::{Background, Detached, Excerpt, Keep, Output, ProcessInfo, Stream};
    pub use unwedge_core::run::{Diagnosis, WaitKind, WaitingFor};
    #[doc(inline)]
    pub use unwedge_core::session::{
        AskError, Attachment, Delivery, IntoAddress, MessageId, Undelivered,
    };
    pub use unwedge_core::{Activity, ActivityKind, AnyEdge, Dependency, OpenAsk, Pool, PoolState};
    pub use unwedge_core::{BrokerStatus, Cycle, Edge, EdgeKind, Graph, Inert, Peer, SessionInfo};
    pub use unwedge_core::{DEFAULT_ASK_TIMEOUT, ParseError};
    pub use unwedge_core::{parse_duration, parse_size, show_duration};

    pub use crate::ask::{JoinError, Message, Messages, Taken};
    pub use crate::process::{
        Chunk, Chunks, Outcome, ReadError, Report, SpawnError, Spill, TerminalSize, WriteError, why,
    };
    #[cfg(feature = "broker")]
    pub use crate::{broker::BindError, client::ConnectError};
    pub use crate::{place::Place, place::PlaceError, settings::Settings};
}

/// Internal: how our own crates reach each other. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use unwedge_core::session::{ActivityReport, Subject, nesting, parents};

    pub use crate::clock::real_now;
    #[cfg(windows)]
    pub use crate::os::{
        stdio::console_text,
        stdio::pipe::{Pipe, open_input},
        sys::{console, copy_access_list, end_stdout, is_peer_gone, unread_len_of},
    };
    #[cfg(unix)]
    pub use crate::os::{
        sys::{fork_into_new_session, group_of, is_ignored, raise_uncaught},
        tree::{HAS_LINUX_AIDS, adopts_orphans, reap_orphans, replace_command_line},
    };
    pub use crate::runtime::*;
    pub use crate::{
        os::ipc::{
            FileId, FileLock, change_time, has_hard_links, make_inheritable, open_without_waiting,
            private_file, recv,
        },
        os::ipc::{create_private_temp_folder, is_own_folder, sync_folder},
        os::stdio::pipe::identity as pipe_identity,
        os::tree::{PrivateFolder, ancestry, executable_at, is_executable},
        place::LOG_FILE,
        process::environment::{HostVars, VarName, agent_shell_variables},
        process::{Jobs, TreeHandle, why_without_system_calls},
        settings::HOME,
    };
}

/// Internal: exports the whole API for one runtime, so that the adapters cannot drift apart.
///
/// A program sees a type alias for each generic type, with the runtime filled in. The page that rustdoc
/// makes for an alias is nearly empty, so rustdoc sees the generic types themselves.
#[doc(hidden)]
#[macro_export]
macro_rules! export_api {
    // The entry point, which an adapter invokes.
    ($runtime:ty) => {
        #[doc(inline)]
        pub use $crate::api::*;

        $crate::export_api!($runtime: Acquire, Ask, AskAny, Call, Hub, Permit, Released, Sending, Session, WaitGuard);
        #[cfg(unix)]
        $crate::export_api!($runtime: Adopted);
        $crate::export_api!($runtime: Command, PipedStdin, PipedStdout, Running, Shell);
        #[cfg(feature = "broker")]
        $crate::export_api!($runtime: Broker, BrokerBuilder, SessionBuilder);
    };
    // Exports a list of types that are generic over the runtime.
    ($runtime:ty: $($name:ident),*) => {$(
        #[cfg(not(doc))]
        #[doc = concat!("[`unwedge_adapter::", stringify!($name), "`] on this crate's runtime.")]
        pub type $name = $crate::$name<$runtime>;
        #[cfg(doc)]
        #[doc(inline)]
        pub use $crate::$name;
    )*};
}
