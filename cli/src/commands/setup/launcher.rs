//! The script that a client is given as its shell.
//!
//! A client takes one path with no arguments, and tells the shell's dialect from its name. So the launcher
//! has the name of the real shell, and runs that through `unwedge shell`.

use std::path::{Path, PathBuf};

use super::files::{is_executable, path_as_text};
use super::program::search_path;
use crate::exit::Failure;

/// The longest first line that all systems take for an interpreter.
const MAX_SHEBANG_BYTES: usize = 127;

#[derive(Debug)]
pub(super) struct Launcher {
    pub(super) path: String,
    pub(super) script: String,
}

impl Launcher {
    /// `command` is the program with its `shell` subcommand and flags.
    pub(super) fn new(
        own_folder: &Path,
        real_shell: &Path,
        command: &[String],
    ) -> Result<Self, Failure> {
        let name = real_shell.file_name().expect("it is a file");
        let path = path_as_text(&own_folder.join(name))?;
        let real = path_as_text(real_shell)?;

        // `sh` would drop the variables whose names it cannot use, which include bash's exported functions.
        // The options keep the real shell from reading its start-up files twice.
        let shebang = match name.to_str() {
            _ if real.contains(char::is_whitespace) || real.len() + 5 > MAX_SHEBANG_BYTES => {
                "/bin/sh".into()
            }
            Some("bash") => format!("{real} -p\nset +p"),
            Some("zsh") => format!("{real} -f"),
            _ => "/bin/sh".into(),
        };
        let (launcher, real, program) = (quote(&path), quote(&real), quote(&command[0]));
        let command = join(command);
        let script = format!(
            "#!{shebang}\n\
             # Written by `unwedge setup`. If unwedge has gone, this is just the real shell.\n\
             if [ \"${{SHELL-}}\" = {launcher} ]; then SHELL={real}; fi\n\
             if [ -x {program} ]; then exec {command} --shell {real} -- \"$@\"; fi\n\
             exec {real} \"$@\"\n"
        );
        Ok(Self { path, script })
    }
}

/// The first of these that is a program, and no launcher of ours. A bare name is looked for in `PATH`.
pub(super) fn find_shell(candidates: &[String]) -> Result<PathBuf, Failure> {
    for candidate in candidates {
        let mut paths = vec![PathBuf::from(candidate)];
        if !candidate.contains('/') {
            paths = search_path().iter().map(|folder| folder.join(candidate)).collect();
        }
        let is_usable =
            |path: &PathBuf| path.is_absolute() && is_executable(path) && !is_launcher(path);
        if let Some(shell) = paths.into_iter().find(is_usable) {
            return Ok(shell);
        }
    }
    Err(Failure::other(format_args!("cannot find a shell among {candidates:?}")))
}

/// A launcher is in `unwedge/setup/CLIENT`. A command that runs inside a client may have one as its `SHELL`.
fn is_launcher(path: &Path) -> bool {
    path.ancestors().nth(2).is_some_and(|folder| folder.ends_with(super::workspace::OWN_FOLDERS))
}

/// These words as one command of a POSIX shell.
pub(super) fn join(words: &[String]) -> String {
    let quoted: Vec<String> = words.iter().map(|word| quote(word)).collect();
    quoted.join(" ")
}

fn quote(word: &str) -> String {
    // No path or argument can hold a NUL, which is all that cannot be quoted.
    shlex::Quoter::new().allow_nul(true).quote(word).expect("a NUL is allowed").into()
}
