//! JSON-RPC on stdin and stdout.

mod batches;
mod input;
mod output;
mod transport;

pub use self::transport::StdioTransport;
