//! Tool files: the JSON and TOML files in which a user defines tools for the MCP server.
//!
//! A [`Source`] is a folder of such files, or one file. Scanning it gives a [`Catalog`] of the
//! tools that can be served, and of the *broken* ones with their reasons. A mistake in one tool
//! leaves the others served, even those in the same file, as far as they can still be made out.
//!
//! ```no_run
//! use unwedge_mcp::tools::Source;
//!
//! let catalog = Source::new("~/tools".as_ref()).scan();
//! for broken in &catalog.broken {
//!     eprintln!("skipping {broken}");
//! }
//! ```
//!
//! | Module | Does |
//! | --- | --- |
//! | `source` | Finds the files, and tells whether they have changed |
//! | `file` | Splits a file into entries, one for each tool |
//! | `definition`, `fields`, `near_miss` | Reads and checks the fields of one tool |
//! | `schema`, `arguments` | Reads a tool's input schema, and checks a tool call's arguments against it |
//! | `handler`, `search_shims` | Makes the command that a tool runs |
//! | `store` | Writes and removes tools for `register_tool` and `unregister_tool` |

mod arguments;
mod builtin;
mod catalog;
mod definition;
mod error;
mod fields;
mod file;
mod handler;
mod near_miss;
mod schema;
mod search_shims;
mod source;
mod store;

pub use self::arguments::Arguments;
pub use self::builtin::Builtin;
pub use self::catalog::{Broken, Catalog, Served};
pub use self::definition::{Definition, Stdin};
pub use self::error::ToolError;
pub use self::handler::Handler;
pub use self::schema::{Validator, validate_stdin};
pub(crate) use self::search_shims::SearchShims;
pub use self::search_shims::exec_search_program;
pub use self::source::{ChangeCheck, Source};
pub use self::store::Registered;

/// How many characters of a tool's name an error quotes. A name that is invalid may have any
/// length. This is a little more than the longest valid name, so that those are quoted whole.
pub(crate) const MAX_SHOWN_NAME: usize = 120;
/// How many characters of a field's or property's name an error quotes. It is a generous guess.
const MAX_SHOWN_KEY: usize = 100;
/// How many characters of a bad value an error quotes. Good values, such as `30s` or `keep`, are
/// far shorter.
const MAX_SHOWN_VALUE: usize = 40;
