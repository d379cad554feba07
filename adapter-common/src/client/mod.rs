//! A session's link to a broker: the I/O for the protocol's `Client`, which makes the decisions.
//!
//! Two sides use that `Client`, under one lock. The user's async tasks submit requests, and write
//! them to the socket themselves. A background async task does all that has to wait.
//!
//! | Part | Job |
//! | --- | --- |
//! | [`SessionBuilder`] | Collects the options, and makes the first connection |
//! | [`state::SharedState`] | The lock, and what must follow each change under it |
//! | [`link::BrokerLink`] | The user's side: what a `Session` calls |
//! | [`driver::Driver`] | The background task: it reconnects, reads, keeps time, and writes what did not fit |
//! | [`connector::Connector`] | Gets a socket, and explains a failure to get one |
//! | [`start::BrokerStarter`] | Starts a broker if none answers |

mod builder;
mod connector;
mod driver;
mod error;
mod link;
mod start;
mod state;

pub use builder::SessionBuilder;
pub use error::ConnectError;
