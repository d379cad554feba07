//! JSON-RPC on stdin and stdout, as a transport for rmcp.
//!
//! rmcp has such a transport, but that one drops a line that it cannot parse, which leaves a tool
//! call hanging, and takes 5 s to give up on a client that has gone. This transport answers a
//! damaged request if it can find its id, serves batches, and tells at once when the client has
//! gone.
//!
//! | Module | Has |
//! | --- | --- |
//! | [`transport`] | What rmcp calls, and whether the client is still there |
//! | [`input`], [`output`] | A thread for each stream |
//! | [`parse`] | The messages in a line, and the refusal of those that cannot be read |
//! | [`batches`] | The answers that wait for the rest of their batch |

mod batches;
mod input;
mod output;
mod parse;
mod transport;

use rmcp::RoleServer;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};

pub use self::transport::StdioTransport;

/// A message from the client.
type Incoming = RxJsonRpcMessage<RoleServer>;
/// A message to the client.
type Outgoing = TxJsonRpcMessage<RoleServer>;
