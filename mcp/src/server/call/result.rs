//! A run's report as a tool's result.

use std::time::Duration;

use unwedge_cli_common::message::{Answer, describe_failure, had_leftovers};
use unwedge_tokio::{Inert, Outcome, Report, show_duration};

use crate::budget::{keep_ends, share, weight};
use crate::secrets::Secrets;
use crate::spills::{Saved, notice};
use crate::tools::Served;

/// A tool was still printing if its last output came within this, and in the second half of its time.
const RECENT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct ToolResult {
    /// The first text block.
    pub answer: Answer,
    /// The blocks after the count of unread messages.
    pub remarks: Vec<String>,
}

impl From<Answer> for ToolResult {
    fn from(answer: Answer) -> Self {
        Self { answer, remarks: Vec::new() }
    }
}

impl ToolResult {
    fn weight(&self) -> usize {
        weight(&self.text())
    }

    /// All of its blocks as one.
    pub fn text(&self) -> String {
        let (Ok(first) | Err(first)) = &self.answer;
        self.remarks.iter().fold(first.clone(), |text, remark| text + "\n\n" + remark)
    }
}

/// A tool's run that has ended.
#[derive(Debug)]
pub struct Finished<'a> {
    pub served: &'a Served,
    /// What comes before the report's line: the tool's name, and any time in the queue.
    pub subject: &'a str,
    pub report: &'a Report,
}

impl Finished<'_> {
    /// Also tells whether it had to be cut to fit the `room`, and so names the report's spill file.
    pub fn result(&self, secrets: &Secrets, room: Option<usize>) -> (ToolResult, bool) {
        let report = self.report;
        let mut streams = [report.stdout().text(), secrets.mask(&report.stderr().text())];
        if self.served.tool.pty && !report.success() {
            // On a terminal, that holds its stderr.
            streams[0] = secrets.mask(&streams[0]);
        }
        let whole = self.with_streams(&streams);
        let Some(room) = room.filter(|&room| whole.weight() > room) else { return (whole, false) };
        let frame = self.with_streams(&[".".into(), ".".into()]).weight();
        let weights = streams.each_ref().map(|text| weight(text));
        let rooms = share(room.saturating_sub(frame), weights);
        let saved = match report.spill() {
            Some(file) if file.is_truncated() => {
                Saved::Start { path: file.path(), bytes: file.written() }
            }
            Some(file) => Saved::All(file.path()),
            None => Saved::Nothing,
        };
        let sizes = [report.stdout().total(), report.stderr().total()];
        let kept = [0, 1].map(|at| match &streams[at] {
            text if weights[at] <= rooms[at] => text.clone(),
            text => keep_ends(text, rooms[at], &notice(sizes[at], saved)),
        });
        (self.with_streams(&kept), true)
    }

    fn with_streams(&self, streams: &[String; 2]) -> ToolResult {
        let Self { subject, report, .. } = self;
        if !report.success() {
            return Err(describe_failure(subject, report, streams) + &self.advice()).into();
        }
        let [stdout, stderr] = streams;
        let mut remarks = Vec::new();
        if !stderr.trim().is_empty() {
            remarks.push(format!("[unwedge] stderr:\n{}", stderr.trim_end()));
        }
        if had_leftovers(report) {
            let hint = "Leftovers live on only if the tool has background = \"keep\".";
            remarks.push(format!("[unwedge] {subject} {report:#}. {hint}"));
        } else if !report.kept().is_empty() {
            remarks.push(format!("[unwedge] {subject} {report:#}."));
        }
        // Other spaces can carry meaning, as in the first column of `git status --short`.
        ToolResult { answer: Ok(stdout.trim_end_matches(['\n', '\r']).into()), remarks }
    }

    /// What to do about a limit that was reached, as a paragraph to add.
    fn advice(&self) -> String {
        let Served { tool, origin } = self.served;
        let file = origin.file.to_string_lossy();
        let file = Inert(&file);
        if self.report.outcome() == Outcome::MemoryExceeded {
            return format!("\n\n[unwedge] If it needs more, raise `max_memory` in {file}.");
        }
        let (Outcome::TimedOut, Some(silence)) = (self.report.outcome(), self.report.silent_for())
        else {
            return String::new();
        };
        let setting = match tool.timeout {
            Some(_) => format!("raise `timeout` in {file}"),
            None => format!("set `timeout` in {file}, or raise `--timeout` of `unwedge mcp`"),
        };
        let state = if self.report.stdout().total() + self.report.stderr().total() == 0 {
            "It had printed nothing, so it may be stuck, and the same call is likely to time out again.".into()
        } else if silence <= RECENT.min(self.report.duration() / 2) {
            "It was still printing, so it was probably making progress: give it less to do at once."
                .into()
        } else {
            format!(
                "It had been silent for {}, so it may be stuck, and the same call is likely to time out again.",
                show_duration(silence)
            )
        };
        format!("\n\n[unwedge] {state} If it needs more time, {setting}.")
    }
}
