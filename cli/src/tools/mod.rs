//! Tool files: loading, checking and saving them.

mod builtin;
mod catalog;
mod definition;
mod error;
mod file;
mod handler;
mod schema;
mod store;
mod text;

pub use self::builtin::Builtin;
pub use self::catalog::{Broken, Catalog, Served, Source};
pub use self::definition::Definition;
pub use self::error::ToolError;
pub use self::handler::Handler;
pub use self::schema::Schema;
