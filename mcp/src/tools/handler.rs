//! What a tool runs: shell code or a script.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use unwedge_adapter::internal::is_executable;
use unwedge_tokio::Command;

use super::error::{ToolError, tool_error};

/// How much of a script is read to tell whether the kernel can run it. The header of an ELF or
/// Mach-O binary has a NUL within this many bytes, and a text file has none.
const HEADER_BYTES: u64 = 16;

/// A tool's `handler_code` or `handler_path`.
#[derive(Debug)]
pub enum Handler {
    /// Code for `bash -c`.
    Shell(String),
    Script {
        path: PathBuf,
        /// The folder at which `handler_path` starts, if it is relative. Only errors use this.
        relative_to: Option<PathBuf>,
    },
}

impl Handler {
    /// Linux refuses to start a program with an argument or a variable of this many bytes, and Windows
    /// has a lower limit.
    pub const MAX_EXEC_STRING: usize = if cfg!(windows) { 32_000 } else { 128 << 10 };

    /// Checks that the script, if this is one, is there and can be run.
    pub fn check(&self) -> Result<(), ToolError> {
        let Self::Script { path, relative_to } = self else { return Ok(()) };
        let problem = match fs::metadata(path) {
            Ok(metadata) if !metadata.is_file() => "is not a file".into(),
            Ok(_) if interpreter(path).is_some() || is_executable(path) => return Ok(()),
            Ok(_) => "must be executable, or end in .py, .sh, .ts, .js or the like".into(),
            Err(error) if error.kind() == ErrorKind::NotFound => match relative_to {
                Some(folder) => format!(
                    "is missing; handler_path is relative to {}, the folder of the tool's file",
                    folder.display()
                ),
                None => "is missing".into(),
            },
            Err(error) => format!("cannot be read: {error}"),
        };
        Err(tool_error!("the script {} {problem}", path.display()))
    }

    /// The command that runs this handler, going by the script as it is now.
    ///
    /// An executable script with a `#!` line runs directly. Otherwise, `.py` runs by `python3`,
    /// `.sh` by `bash`, and TypeScript and JavaScript by `bun`.
    pub fn command(&self) -> Result<Command, ToolError> {
        self.check()?;
        let path = match self {
            Self::Shell(code) => return Ok(Command::shell(code)),
            Self::Script { path, .. } => path,
        };
        match interpreter(path) {
            Some(interpreter) if !runs_directly(path) => Ok(interpreter.arg(path)),
            _ => Ok(Command::new(path)),
        }
    }
}

/// The interpreter for the extension of `path`.
fn interpreter(path: &Path) -> Option<Command> {
    match path.extension()?.to_ascii_lowercase().to_str()? {
        // By default, bun loads variables from a `.env` file in the working folder. `--env-file=`
        // with no file name turns that off.
        "ts" | "mts" | "cts" | "tsx" | "js" | "mjs" | "cjs" | "jsx" => {
            Some(Command::new("bun").args(["--env-file=", "run"]))
        }
        "py" => Some(Command::new(if cfg!(windows) { "python" } else { "python3" })),
        "sh" => Some(Command::new("bash")),
        _ => None,
    }
}

/// Whether the kernel can run the file: it is executable, and has a `#!` line or is a binary.
fn runs_directly(path: &Path) -> bool {
    if !is_executable(path) {
        return false;
    }
    match read_header(path) {
        Ok(header) => header.starts_with(b"#!") || header.contains(&0),
        // A file that cannot be read is of no use to an interpreter. It may still be a binary,
        // which the kernel runs with only the right to execute it.
        Err(_) => true,
    }
}

fn read_header(path: &Path) -> io::Result<Vec<u8>> {
    let mut header = Vec::new();
    File::open(path)?.take(HEADER_BYTES).read_to_end(&mut header)?;
    Ok(header)
}
