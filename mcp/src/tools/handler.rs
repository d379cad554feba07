//! What a tool runs: shell code or a script.

use std::fs;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use unwedge_tokio::Command;

use super::error::{ToolError, tool_error};

#[derive(Debug)]
pub enum Handler {
    Shell(String),
    /// With the folder that its path was relative to, if it was.
    Script(PathBuf, Option<PathBuf>),
}

impl Handler {
    /// Linux refuses an argument or a variable of this many bytes, with its closing NUL.
    pub const MAX_WORD: usize = 128 << 10;

    /// Whether it could run now.
    pub fn check(&self) -> Result<(), ToolError> {
        let Self::Script(path, base) = self else { return Ok(()) };
        let why = match (fs::metadata(path), base) {
            (Ok(found), _) if !found.is_file() => "is not a file".into(),
            (Ok(_), _) if interpreter(path).is_some() || is_executable(path) => return Ok(()),
            (Ok(_), _) => "must be executable, or end in .py, .sh, .ts, .js or the like".into(),
            (Err(error), _) if error.kind() != ErrorKind::NotFound => {
                format!("cannot be read: {error}")
            }
            (Err(_), None) => "is missing".into(),
            (Err(_), Some(base)) => format!(
                "is missing; handler_path is relative to {}, the folder of the tool's file",
                base.display()
            ),
        };
        Err(tool_error!("the script {} {why}", path.display()))
    }

    /// The command that runs it, going by the script as it is now.
    pub fn command(&self) -> Result<Command, ToolError> {
        self.check()?;
        Ok(match self {
            Self::Shell(code) => Command::shell(code),
            Self::Script(path, _) => match interpreter(path) {
                Some(interpreter) if !(is_executable(path) && is_program(path)) => {
                    interpreter.arg(path)
                }
                _ => Command::new(path),
            },
        })
    }
}

fn interpreter(path: &Path) -> Option<Command> {
    Some(match path.extension()?.to_ascii_lowercase().to_str()? {
        // The empty file name stops bun from loading a `.env`.
        "ts" | "mts" | "cts" | "tsx" | "js" | "mjs" | "cjs" | "jsx" => {
            Command::new("bun").args(["--env-file=", "run"])
        }
        "py" => Command::new("python3"),
        "sh" => Command::new("bash"),
        _ => return None,
    })
}

pub fn is_executable(path: &Path) -> bool {
    access(path, Access::EXEC_OK).is_ok()
}

/// Whether the kernel can run it: it has a `#!` line, or is no text.
fn is_program(path: &Path) -> bool {
    let mut start = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(16).read_to_end(&mut start));
    read.is_err() || start.starts_with(b"#!") || start.contains(&0)
}
