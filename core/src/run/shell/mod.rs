//! [`ShellState`]: what a persistent shell carries from one command to the next.
//!
//! One long-lived bash cannot be relied on after a timeout: the signal that stops its command may stop it
//! too, or leave it halfway through a loop or a read. So each command is a run of its own, with a new bash:
//!
//! 1. The driver writes the [start script](ShellState::start_script) into a private folder, and runs
//!    `bash -c` with [`ShellState::MAIN`].
//! 2. That script defines the functions of `prelude.sh`, and restores the state.
//! 3. Bash *dumps* its state into the folder, runs the command, and dumps its state again.
//! 4. The driver gives both dumps to [`ShellState::apply`], which keeps what differs between them.
//!
//! Keeping only the difference has two uses. A variable that the host has set for one command does not
//! stick. And of two commands that run at once, neither undoes the changes of the other.
//!
//! A dump is a list of records, each of which is a NUL, an [`Item`]'s name, a NUL, and the bash code that
//! restores the item. The last name is `end`.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

const PRELUDE: &str = include_str!("prelude.sh");

/// The variables that bash changes by itself, that belong to one process or one run, or that stand for an
/// option of `set`.
const TRANSIENT_VARIABLES: &str = "_ BASHOPTS BASHPID BASH_ALIASES BASH_ARGC BASH_ARGV BASH_ARGV0 \
    BASH_CMDS BASH_COMMAND BASH_LINENO BASH_MONOSECONDS BASH_REMATCH BASH_SOURCE BASH_SUBSHELL \
    BASH_TRAPSIG BASH_XTRACEFD COPROC COPROC_PID DIRSTACK EPOCHREALTIME EPOCHSECONDS FUNCNAME GROUPS \
    HISTCMD LINENO OPTIND PIPESTATUS POSIXLY_CORRECT PWD RANDOM SECONDS SHELLOPTS SRANDOM UNWEDGE_MARKS";

/// A part of a shell's state. Items are restored in this order: the folder comes before `OLDPWD`, and the
/// functions before the aliases, which would be expanded in them a second time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Item {
    /// The working folder.
    Folder,
    /// The folders that `pushd` has left.
    Stack,
    /// One variable, with its attributes.
    Variable(String),
    /// All the functions.
    Functions,
    /// The options of `shopt`.
    Options,
    /// The mask of permissions for new files.
    Umask,
    /// All the aliases.
    Aliases,
}

/// The changes that a shell's commands have made to a new bash.
#[derive(Clone, Default)]
pub struct ShellState {
    /// The code that restores each item. For a variable that was unset, it is empty.
    changes: BTreeMap<Item, Vec<u8>>,
}

/// Shows only which items have changed, as their values may be secrets.
impl fmt::Debug for ShellState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.changes.keys()).finish()
    }
}

/// The error of [`ShellState::apply`]: bash has not written a whole dump, as after `exec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IncompleteDump;

impl ShellState {
    /// The script for `bash -c`, whose `$1` is the private folder. It is a single line, so that the line
    /// numbers in bash's errors are those of the command.
    pub const MAIN: &str = r#". "$1/start"; __unwedge_begin; builtin eval -- "$__unwedge_command"; { __unwedge_status=$?; builtin set +x; } 2>/dev/null; __unwedge_finish "$__unwedge_status""#;

    /// The names of the files in the private folder.
    pub const START_FILE: &str = "start";
    /// The dump before the command.
    pub const BEFORE_FILE: &str = "before";
    /// The dump after the command.
    pub const AFTER_FILE: &str = "after";

    /// The script that prepares a new bash for `command`, which must have no NUL. It leaves the `overridden`
    /// items as that bash has inherited them.
    pub fn start_script(&self, command: &[u8], overridden: &[Item]) -> Vec<u8> {
        let mut script =
            [PRELUDE.as_bytes(), b"__unwedge_command=", &quote(command), b"\n"].concat();
        for (item, code) in &self.changes {
            if overridden.contains(item) {
                continue;
            }
            let code = match item {
                // `declare` would keep the attributes of an inherited variable, such as its export.
                Item::Variable(name) => [b"unset -v ", name.as_bytes(), b"\n", code].concat(),
                // A function can be parsed only with the option under which it was defined.
                Item::Functions => {
                    [b"shopt -s extglob\n", &code[..], b"builtin shopt -u extglob"].concat()
                }
                _ => code.clone(),
            };
            // With `eval`, an item that bash cannot read back does not cost the later ones.
            script.extend([b"builtin eval ", &quote(&code)[..], b"\n"].concat());
        }
        script
    }

    /// Takes over what a command has changed, given the dumps from before and after it. On an error, the
    /// state stays as it was.
    pub fn apply(&mut self, before: &[u8], after: &[u8]) -> Result<(), IncompleteDump> {
        let before = parse_dump(before)?;
        let after = parse_dump(after)?;

        for (item, &code) in &after {
            if before.get(item) != Some(&code) {
                let is_variable = matches!(item, Item::Variable(_));
                let code = if is_variable { unescape_line_feeds(code) } else { code.into() };
                self.changes.insert(item.clone(), code);
            }
        }
        // A variable that is missing has been unset.
        for item in before.keys() {
            if matches!(item, Item::Variable(_)) && !after.contains_key(item) {
                self.changes.insert(item.clone(), Vec::new());
            }
        }
        Ok(())
    }
}

/// The code for each item in a dump.
fn parse_dump(dump: &[u8]) -> Result<BTreeMap<Item, &[u8]>, IncompleteDump> {
    let mut items = BTreeMap::new();
    // The first field is the nothing before the first NUL.
    let mut fields = dump.split(|&byte| byte == 0).skip(1);
    while let (Some(name), Some(code)) = (fields.next(), fields.next()) {
        let item = match name {
            b"folder" => Item::Folder,
            b"stack" => Item::Stack,
            b"functions" => Item::Functions,
            b"options" => Item::Options,
            b"umask" => Item::Umask,
            b"aliases" => Item::Aliases,
            b"end" => return Ok(items),
            _ => match lasting_variable(name) {
                Some(variable) if !code.is_empty() => Item::Variable(variable.into()),
                _ => continue,
            },
        };
        items.insert(item, code);
    }
    Err(IncompleteDump)
}

/// The variable that a record is for, unless that is transient or is the prelude's own.
fn lasting_variable(record_name: &[u8]) -> Option<&str> {
    let name = str::from_utf8(record_name).ok()?.strip_prefix("variable ")?;
    let is_identifier = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_transient = name.starts_with("__unwedge_")
        || TRANSIENT_VARIABLES.split_ascii_whitespace().any(|transient| transient == name);
    if is_identifier && !is_transient { Some(name) } else { None }
}

/// Bash 3.2, which macOS has, prints a backslash before each line feed in a variable's value, and would drop
/// both on reading them back. Later versions never print that pair.
fn unescape_line_feeds(code: &[u8]) -> Vec<u8> {
    let mut result = Vec::with_capacity(code.len());
    let mut is_escaped = false;
    for &byte in code {
        if is_escaped && byte == b'\n' {
            result.pop();
        }
        result.push(byte);
        is_escaped = !is_escaped && byte == b'\\';
    }
    result
}

/// `text` as one word for bash, in single quotes.
fn quote(text: &[u8]) -> Vec<u8> {
    let pieces: Vec<&[u8]> = text.split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_feed_lasts_however_bash_has_printed_it() {
        // The value is `a`, a line feed, `b`, a backslash and a line feed.
        let restored = "declare -- x=\"a\nb\\\\\n\"\n";
        for printed in [restored, "declare -- x=\"a\\\nb\\\\\\\n\"\n"] {
            let after = ["\0variable x\0", printed, "\0end\0"].concat();
            let mut state = ShellState::default();
            state.apply(b"\0end\0", after.as_bytes()).unwrap();
            assert_eq!(state.changes[&Item::Variable("x".into())], restored.as_bytes());
        }
    }
}
