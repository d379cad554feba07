//! Internal: unwedge's MCP server, its tool files, and the guard for other people's servers.
//!
//! Use the `unwedge` command instead. Anything here may change in any release.
//!
//! | Module | Job |
//! | --- | --- |
//! | `server`, `tools` | `unwedge mcp`, and the tool files that it serves |
//! | [`guard`], `relay` | The decisions of `unwedge guard`, and its I/O |
//! | [`rpc`] | Reading and editing lines of JSON-RPC, for both the server and the guard |
//! | [`client`] | The known MCP clients, and their limits |
//! | [`secrets`] | Masking secrets in text that a model will see |
//! | `budget`, `spills` | Truncating a long result, and saving all of it in a file |
//!
//! `guard`, `rpc`, `client` and `secrets` do no I/O, and build without std. All other modules are
//! behind the feature `stdio`.

#![warn(clippy::let_underscore_must_use, clippy::unused_result_ok, clippy::unwrap_used)]
#![cfg_attr(not(any(feature = "stdio", test)), no_std)]
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "it has no users but the command and its checks")]

extern crate alloc;

pub mod client;
pub mod guard;
pub mod rpc;
pub mod secrets;

#[cfg(feature = "stdio")]
pub mod budget;
#[cfg(feature = "stdio")]
mod json;
#[cfg(feature = "stdio")]
pub mod relay;
#[cfg(feature = "stdio")]
pub mod server;
#[cfg(feature = "stdio")]
#[cfg(feature = "stdio")]
mod spills;
#[cfg(feature = "stdio")]
pub mod tools;
