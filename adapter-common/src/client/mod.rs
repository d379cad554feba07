//! A session's link to a broker: the protocol's client, bound to a socket.

mod builder;
mod dial;
mod driver;
mod error;
mod link;
mod start;
mod state;

pub use builder::SessionBuilder;
pub use error::ConnectError;
