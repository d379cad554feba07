//! What the subcommands, the MCP server and the tool files share. It imports none of them.

pub mod agent;
pub mod connect;
pub mod exit;
pub mod flags;
pub mod json;
pub mod log;
pub mod message;
pub mod signals;
pub mod terminal;
pub mod view;
