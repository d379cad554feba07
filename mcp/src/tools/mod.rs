//! Tool files: loading, checking and saving them.

mod arguments;
mod builtin;
mod catalog;
mod definition;
mod error;
mod fields;
mod file;
mod handler;
mod schema;
mod searchers;
mod source;
mod store;
mod text;
mod validator;

pub use self::arguments::Arguments;
pub use self::builtin::Builtin;
pub use self::catalog::{Broken, Catalog, Served};
pub use self::definition::{Definition, Stdin};
pub use self::error::ToolError;
pub use self::handler::Handler;
pub(crate) use self::searchers::Shield;
pub use self::searchers::become_a_searcher;
pub use self::source::{Look, Source};
pub use self::validator::{Validator, serve_as_child};
