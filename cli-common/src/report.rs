//! Reads a run's [`Report`] for the commands and the MCP server.

use unwedge_tokio::Report;

/// The status with which a shell or `env` says that it cannot execute a program.
pub const CANNOT_EXECUTE: u8 = 126;
/// The status with which a shell or `env` says that it has not found a program.
pub const NOT_FOUND: u8 = 127;

/// The status that a shell gives a program which the signal with this number has ended.
pub const fn signal_status(signal: i32) -> i32 {
    128 + signal
}

/// How the run's child process ended, as a shell would show it in `$?`. `None` if that is unknown.
pub fn shell_status(report: &Report) -> Option<i32> {
    match report.code() {
        Some(code) => Some(code),
        None => report.signal().map(signal_status),
    }
}

/// Whether the run had leftovers that it has ended, or has failed to end. Those that it has kept on
/// purpose do not count.
pub fn had_leftovers(report: &Report) -> bool {
    report.descendants_ended() > 0 || !report.survivors().is_empty()
}

/// Whether the run has left processes running on purpose, or cannot tell what it has left.
pub fn may_have_kept_processes(report: &Report) -> bool {
    !report.kept().is_empty() || report.is_incomplete()
}

/// Says how the run of `subject`, such as "the handler", has failed, and quotes what it printed.
///
/// The caller passes the report's line and the text of its streams, so that it can mask or shorten them.
pub fn describe_failure(subject: &str, ending: &str, [stdout, stderr]: &[String; 2]) -> String {
    let mut description = format!("{subject} {ending}");
    for (name, text) in [("stderr", stderr), ("stdout", stdout)] {
        if !text.trim().is_empty() {
            description += &format!("\n{name}:\n{}", text.trim_end_matches(['\n', '\r']));
        }
    }
    description
}
