//! Keeps `rg`, `ag` and `ack` from searching a tool's arguments.
//!
//! With no path, they search their stdin if that is a pipe, and the folder otherwise. A handler's stdin
//! is a pipe, so they would find false matches or none, with no error. This is for tools that do not say
//! what their `stdin` is. Shell code gets functions in place of those programs. A handler that runs them
//! where no function reaches is refused.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;

use super::error::{ToolError, tool_error};
use super::handler::Handler;

const PROGRAMS: [&str; 3] = ["rg", "ag", "ack"];
/// The most of a script that is looked at.
const MAX_SCRIPT: u64 = 256 << 10;

/// Shell code in which those programs get no stdin where they would have got the arguments.
pub fn shield(code: &str) -> Cow<'_, str> {
    let is_named =
        |program: &&str| code.split(|c: char| !c.is_alphanumeric()).any(|word| word == *program);
    let mut functions = String::new();
    for program in PROGRAMS.into_iter().filter(is_named) {
        // Only if it is there, as the code may ask that itself.
        functions += &format!(
            "if type -P {program} >/dev/null; then {program}() {{ if [ /dev/fd/0 -ef /dev/fd/99 ]; \
             then command {program} \"$@\" </dev/null; else command {program} \"$@\"; fi; }}; \
             export -f {program}; fi; "
        );
    }
    // On the code's first line, so that its errors keep their line numbers.
    if functions.is_empty() { code.into() } else { format!("exec 99<&0; {functions}{code}").into() }
}

/// Fails if one of those programs may get the arguments in spite of the [`shield`].
pub fn check(handler: &Handler) -> Result<(), ToolError> {
    let exposed = match handler {
        Handler::Shell(code) => {
            shell_calls(code).find(|call| !call.is_plain).map(|call| call.program)
        }
        Handler::Script(path, _) => {
            let mut bytes = Vec::new();
            // One that cannot be read cannot be run by an interpreter either.
            let _ = File::open(path).and_then(|file| file.take(MAX_SCRIPT).read_to_end(&mut bytes));
            let text = String::from_utf8_lossy(&bytes);
            let first_line =
                text.lines().next().filter(|line| line.starts_with("#!")).unwrap_or_default();
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            // JavaScript gives a child our stdin only if it is told to.
            if extension == "py" || first_line.contains("python") {
                python_call(&text)
            } else if extension == "sh" || first_line.ends_with("sh") {
                shell_calls(&text).next().map(|call| call.program)
            } else {
                None
            }
        }
    };
    match exposed {
        Some(program) => Err(tool_error!(
            "{program} would search the arguments on its stdin, and not the folder: set stdin = \"none\" and \
             read them from TOOL_INPUT, or set stdin = \"arguments\" if {program} is given a path"
        )),
        None => Ok(()),
    }
}

struct ShellCall {
    program: &'static str,
    /// Whether the shell itself looks its name up, and so finds a function.
    is_plain: bool,
}

/// The commands that run one of those programs with the shell's own stdin.
fn shell_calls(code: &str) -> impl Iterator<Item = ShellCall> {
    const KEYWORDS: [&str; 9] = ["if", "elif", "then", "else", "while", "until", "do", "time", "!"];
    const LAUNCHERS: [&str; 7] = ["command", "env", "exec", "nice", "nohup", "stdbuf", "timeout"];
    let lines = code.lines().filter(|line| !line.trim_start().starts_with('#'));
    let lists = lines.filter(|line| !line.contains("</dev/null") && !line.contains("< /dev/null"));
    let pipelines = lists
        .flat_map(|line| line.split([';', '&', '(', '{', '`']))
        .flat_map(|part| part.split("||"));
    pipelines.filter_map(|pipeline| {
        let first_command = pipeline.split('|').next()?;
        if first_command.contains('<') || first_command.contains("command -v") {
            return None;
        }
        let mut is_plain = true;
        for word in first_command.split_whitespace() {
            let name = word.rsplit('/').next()?;
            if let Some(program) = PROGRAMS.into_iter().find(|program| *program == name) {
                return Some(ShellCall { program, is_plain: is_plain && name == word });
            }
            // A launcher's options, such as `-s KILL` or `5s`.
            let is_option = !is_plain && !word.starts_with(char::is_lowercase);
            if LAUNCHERS.contains(&name) {
                is_plain = false;
            } else if !KEYWORDS.contains(&word) && !word.contains('=') && !is_option {
                return None;
            }
        }
        None
    })
}

/// A command that begins with one of those programs, in a script that never sets a child's stdin.
fn python_call(code: &str) -> Option<&'static str> {
    let starts_children =
        code.contains("subprocess") || code.contains("os.system") || code.contains("os.popen");
    if !starts_children || code.contains("stdin=") || code.contains("input=") {
        return None;
    }
    PROGRAMS.into_iter().find(|program| {
        let forms = [
            format!("[\"{program}\""),
            format!("['{program}'"),
            format!("\"{program} "),
            format!("'{program} "),
        ];
        let compact = code.replace("[\n", "[").replace("  ", "");
        forms.iter().any(|form| compact.contains(form))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_that_no_function_can_replace_is_refused() {
        let is_refused = |code: &str| check(&Handler::Shell(code.into())).is_err();
        for code in [
            "exec rg x",
            "cd a && timeout -s KILL 5 rg x | head",
            "/usr/bin/ag x",
            "a || env A=b rg x",
        ] {
            assert!(is_refused(code), "{code}");
        }
        for code in [
            "rg x",
            "if A=b rg x; then :; fi",
            "git log | timeout 5 rg x",
            "exec rg x </dev/null",
            "command -v rg",
            "timeout 5 echo rg",
            "# exec rg x",
        ] {
            assert!(!is_refused(code), "{code}");
        }
    }
}
