//! Turns the report of a tool's run into the tool's result.
//!
//! A tool that succeeds gives its stdout, with its stderr and its leftovers as remarks. A tool that
//! fails gives one text: how it ended, what it printed, and what to do if it reached a limit.

use std::time::Duration;

use unwedge_cli_common::report::{describe_failure, had_leftovers, may_have_kept_processes};
use unwedge_tokio::{Inert, Outcome, Output, Report, WaitKind, show_duration};

use crate::budget::{keep_ends, share, weight};
use crate::secrets::Secrets;
use crate::spills::{Saved, truncation_line};
use crate::tools::Served;

/// A tool that timed out counts as still printing if its last output is no older than this, and
/// came in the second half of its run. Both are guesses, which only choose the advice to the model.
const RECENT_OUTPUT: Duration = Duration::from_secs(5);

/// What a tool returns, before it is laid out as MCP's text blocks.
#[derive(Debug)]
pub struct ToolResult {
    pub is_error: bool,
    /// The first block.
    pub text: String,
    /// Further blocks, in which the server speaks about the run.
    pub remarks: Vec<String>,
}

impl ToolResult {
    pub fn success(text: String) -> Self {
        Self { is_error: false, text, remarks: Vec::new() }
    }

    pub fn failure(text: String) -> Self {
        Self { is_error: true, text, remarks: Vec::new() }
    }

    /// All blocks as one text.
    pub fn joined(&self) -> String {
        let mut joined = self.text.clone();
        for remark in &self.remarks {
            joined += "\n\n";
            joined += remark;
        }
        joined
    }
}

/// A run that has ended.
#[derive(Debug)]
pub struct FinishedRun<'a> {
    served: &'a Served,
    /// Starts the sentence that says how the run ended: the tool's name, and any time in the queue.
    subject: String,
    pub report: &'a Report,
    /// The text of stdout and of stderr, with secrets masked.
    streams: [String; 2],
    /// The report's line, with secrets masked: it may quote a prompt from stderr.
    ending: String,
    pub secrets_found: SecretsFound,
}

/// Whether masking has found a secret in a stream. For two streams, the greater value holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SecretsFound {
    No,
    /// The report's text has none, but it lacks some of what was printed: the middle of a long
    /// stream, text that was overwritten, or escapes.
    NotInKeptText,
    Yes,
}

impl<'a> FinishedRun<'a> {
    pub fn new(served: &'a Served, subject: String, report: &'a Report, secrets: &Secrets) -> Self {
        let (stderr, mut secrets_found) = mask(report.stderr(), secrets);

        // Stdout is the tool's data, and is not masked. The exception is a failure on a terminal,
        // where the error messages are part of stdout.
        let stdout = if served.tool.pty && !report.success() {
            let (stdout, found_in_stdout) = mask(report.stdout(), secrets);
            secrets_found = secrets_found.max(found_in_stdout);
            stdout
        } else {
            report.stdout().text()
        };
        let ending = secrets.mask(&format!("{report:#}"));
        Self { served, subject, report, streams: [stdout, stderr], ending, secrets_found }
    }

    /// The text of stdout and then that of stderr, masked as in a result.
    pub fn masked_output(&self) -> String {
        let [stdout, stderr] = &self.streams;
        let separator = if stdout.is_empty() || stdout.ends_with('\n') { "" } else { "\n" };
        [stdout, separator, stderr].concat()
    }

    /// The result with all the output that the report holds.
    pub fn whole_result(&self) -> ToolResult {
        self.result_with(&self.streams)
    }

    /// The result within `room`. A stream that is too long for its share loses its middle, in place
    /// of which a line says where the output is `saved`.
    pub fn cut_result(&self, room: usize, saved: &Saved) -> ToolResult {
        // Measure what a result has besides the streams: how the run ended, and labels such as
        // `stderr:`. An empty stream would get no label, so a dot stands in for each stream.
        let frame = self.result_with(&[".".into(), ".".into()]);
        let room_for_streams = room.saturating_sub(weight(&frame.joined()));

        let [stdout, stderr] = &self.streams;
        let [stdout_room, stderr_room] = share(room_for_streams, [weight(stdout), weight(stderr)]);
        self.result_with(&[
            cut_stream(stdout, stdout_room, self.report.stdout().total(), saved),
            cut_stream(stderr, stderr_room, self.report.stderr().total(), saved),
        ])
    }

    fn result_with(&self, streams: &[String; 2]) -> ToolResult {
        let Self { subject, report, ending, .. } = self;
        if !report.success() {
            let mut text = describe_failure(subject, ending, streams);
            if let Some(advice) = self.advice_on_limit() {
                text += &format!("\n\n[unwedge] {advice}");
            }
            return ToolResult::failure(text);
        }

        let [stdout, stderr] = streams;
        let mut remarks = Vec::new();
        if !stderr.trim().is_empty() {
            remarks.push(format!("[unwedge] stderr:\n{}", stderr.trim_end()));
        }
        // Leftovers are processes that the run has had to end, and kept ones are those that it
        // has let live. `ending` says how the run ended, and names those processes.
        if had_leftovers(report) {
            let advice = "Leftovers live on only if the tool has background = \"keep\".";
            remarks.push(format!("[unwedge] {subject} {ending}. {advice}"));
        } else if may_have_kept_processes(report) {
            remarks.push(format!("[unwedge] {subject} {ending}."));
        }

        // Other white space can carry meaning, as in the first column of `git status --short`.
        let text = stdout.trim_end_matches(['\n', '\r']).to_owned();
        ToolResult { is_error: false, text, remarks }
    }

    /// What to do about the limit that the tool has reached, if it has reached one.
    fn advice_on_limit(&self) -> Option<String> {
        let path = self.served.origin.file.to_string_lossy();
        let file = Inert(&path);
        match self.report.outcome() {
            Outcome::MemoryExceeded => {
                Some(format!("If it needs more, raise `max_memory` in {file}."))
            }
            // More time is of no use then.
            Outcome::TimedOut if self.report.diagnosis().is_deadlock() => None,
            Outcome::TimedOut => {
                let outlook = self.outlook();
                let remedy = match self.served.tool.timeout {
                    Some(_) => format!("raise `timeout` in {file}"),
                    None => {
                        format!("set `timeout` in {file}, or raise `--timeout` of `unwedge mcp`")
                    }
                };
                Some(format!("{outlook} If it needs more time, {remedy}."))
            }
            _ => None,
        }
    }

    /// Says whether a tool that timed out was stuck or only slow, going by its diagnosis and its output.
    fn outlook(&self) -> String {
        const MAY_BE_STUCK: &str =
            "so it may be stuck, and the same call is likely to time out again.";

        let report = self.report;
        let silent_for = report.silent_for();
        let leading_kind = report.running().first().map(|process| process.waiting_for().kind());
        if leading_kind == Some(WaitKind::Cpu) {
            return "It was still working, so it is either slow or in an endless loop.".into();
        }

        if report.stdout().total() + report.stderr().total() == 0 {
            format!("It had printed nothing, {MAY_BE_STUCK}")
        } else if silent_for <= RECENT_OUTPUT.min(report.duration() / 2) {
            "It was still printing, so it was probably making progress: give it less to do at once."
                .into()
        } else {
            format!("It had been silent for {}, {MAY_BE_STUCK}", show_duration(silent_for))
        }
    }
}

/// The text of `output` with its secrets masked, and whether it had any.
fn mask(output: &Output, secrets: &Secrets) -> (String, SecretsFound) {
    let text = output.text();
    let masked = secrets.mask(&text);
    // `total` counts the bytes that were printed. For a model, `bytes` has been cleaned of a
    // terminal's escape sequences, and one of those may have held a secret.
    let has_lost_escapes = output.total() != output.bytes().len() as u64;
    let found = if masked != text {
        SecretsFound::Yes
    } else if output.is_truncated() || output.overwritten() > 0 || has_lost_escapes {
        SecretsFound::NotInKeptText
    } else {
        SecretsFound::No
    };
    (masked, found)
}

/// Fits the `text` of a stream, to which the tool has printed `total_bytes`, into `room`.
fn cut_stream(text: &str, room: usize, total_bytes: u64, saved: &Saved) -> String {
    if weight(text) <= room {
        return text.to_owned();
    }
    keep_ends(text, room, &truncation_line(total_bytes, saved))
}
