//! What a tool runs: shell code or a script.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use rustix::fs::{Access, access};
use unwedge_tokio::Command;

use super::error::{ToolError, tool_error};

#[derive(Debug)]
pub enum Handler {
    Shell(String),
    Script(PathBuf),
}

impl Handler {
    /// Linux refuses an argument or a variable of this many bytes, with its closing NUL.
    pub const MAX_WORD: usize = 128 << 10;

    /// The command that runs it, going by the script as it is now.
    pub fn command(&self) -> Result<Command, ToolError> {
        let path = match self {
            Self::Shell(code) => return Ok(Command::shell(code)),
            Self::Script(path) => path,
        };
        let unusable = |why: &str| tool_error!("the script {} {why}", path.display());
        match fs::metadata(path) {
            Ok(found) if found.is_file() => {}
            Ok(_) => return Err(unusable("is not a file")),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(unusable("is missing"));
            }
            Err(error) => return Err(unusable(&format!("cannot be read: {error}"))),
        }
        if access(path, Access::EXEC_OK).is_ok() {
            return Ok(Command::new(path));
        }
        let interpreter = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            // The empty file name stops bun from loading a `.env`.
            Some("ts" | "js") => Command::new("bun").args(["--env-file=", "run"]),
            Some("py") => Command::new("python3"),
            Some("sh") => Command::new("bash"),
            _ => return Err(unusable("must be executable, or end in .ts, .js, .py or .sh")),
        };
        Ok(interpreter.arg(path))
    }
}
