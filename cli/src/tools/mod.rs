//! Tool files: loading them, saving them, and `unwedge tools check`.

mod catalog;
mod check;
mod definition;
mod file;
mod handler;
mod schema;
mod store;
mod text;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

pub use self::catalog::{Broken, Catalog, Source};
pub use self::definition::Definition;
pub use self::handler::Handler;
pub use self::schema::Schema;
use crate::exit::Failure;

pub type Object = serde_json::Map<String, serde_json::Value>;

/// Why a tool or a file cannot be used, in words for whoever can mend it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{0}")]
pub struct Flaw(String);

/// A [`Flaw`], with the arguments of `format!`.
macro_rules! flaw {
    ($($words:tt)*) => { $crate::tools::Flaw(format!($($words)*)) };
}
use flaw;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List each tool's state, and fail if any is broken
    Check(check::Args),
}

pub fn run(Command::Check(args): Command) -> Result<ExitCode, Failure> {
    check::run(&args)
}

/// A path from a config file, where no shell has expanded a leading `~`.
fn resolve(base: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}

/// The start of `text`, for quoting what may be of any size.
pub fn clip(text: &str, most_chars: usize) -> String {
    match text.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
