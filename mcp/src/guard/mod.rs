//! The decisions of `unwedge guard`, which stands between an MCP client and a stdio server.
//!
//! The guard responds in the server's place to a request that the server does not respond to in time,
//! and drops a response that is late or is a repeat. It also replaces a server that has died or is
//! frozen. [`Guard`] is a state machine with no I/O and no clock of its own. The module `relay` is its
//! driver.
//!
//! Requests go both ways. A *client request* goes from the client to the server, as a tool call does.
//! A *server request* goes from the server to the client, as an *elicitation* does, with which a
//! server has the client put a question to a person.
//!
//! Two more terms of MCP recur. A *subscription* is a client request that stays open, so that the
//! server can send notifications on it. An *MCP task* is a tool call that the server runs in the
//! background: it responds at once with a task id, with which the client later fetches the result.
//!
//! `Guard` gives each input to the part that owns the state:
//!
//! | Part | Owns |
//! | --- | --- |
//! | `ClientRequests`, `ServerRequests` | The open requests of each direction, and their deadlines |
//! | `RequestTable` | The ids of one direction's requests |
//! | `Lifecycle` | When to start and to stop a server |
//! | `Liveness` | Whether a server is frozen, or only slow |
//! | `Clock` | The time, and how much of it counts against the server |
//! | `Handshake` | The opening of the connection, which is replayed to each new server |
//! | `RestartNote` | Telling the model that a restart has lost the server's state |
//! | `DeferredMessages` | Messages from the server that shared a line with other text |
//! | `ServerQueue`, `ClientQueue` | The lines that wait to be written to each peer |
//! | `StderrLog` | What waits for our stderr, and the latest of the server's stderr |

mod client_queue;
mod client_requests;
mod clock;
mod compose;
mod config;
mod deferred;
mod handshake;
mod lifecycle;
mod lists;
mod liveness;
mod machine;
mod request_table;
mod restart_note;
mod server_queue;
mod server_requests;
mod settings;
mod stderr;
mod tool_list;

pub use self::client_queue::ToClient;
pub use self::config::Config;
pub use self::machine::Guard;

/// A hash map with a fixed seed, since a random one would need I/O. That is safe here, because both
/// peers are the user's own programs.
type HashMap<K, V> = hashbrown::HashMap<K, V, foldhash::fast::FixedState>;

/// What the driver must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Start a server. Call [`Guard::server_ended`] once it has ended, or if it cannot be started.
    Start,
    /// Measure the CPU time of the server's processes, and pass it to [`Guard::handle_cpu_time`].
    Measure,
    /// Close the server's stdin.
    CloseInput,
    /// End the server's processes.
    Stop,
    /// Write the remaining lines to the client, and exit. No server is running, and none will start.
    Exit,
}
