//! A run's report as a tool's result.

use unwedge_tokio::Report;

use crate::shared::budget::{keep_ends, share, weight};
use crate::shared::message::{Answer, describe_failure, had_leftovers, printed};
use crate::shared::spills::notice;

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
    /// Also tells whether it had to be cut to fit the `room`, and so names the report's spill file.
    pub fn of(subject: &str, report: &Report, room: Option<usize>) -> (Self, bool) {
        let streams = printed(report);
        let whole = Self::of_streams(subject, report, &streams);
        let Some(room) = room.filter(|&room| whole.weight() > room) else { return (whole, false) };
        let frame = Self::of_streams(subject, report, &[".".into(), ".".into()]).weight();
        let weights = streams.each_ref().map(|text| weight(text));
        let rooms = share(room.saturating_sub(frame), weights);
        let file = report.spill().map(|it| (it.path(), it.is_truncated().then(|| it.written())));
        let sizes = [report.stdout().total(), report.stderr().total()];
        let kept = [0, 1].map(|at| match &streams[at] {
            text if weights[at] <= rooms[at] => text.clone(),
            text => keep_ends(text, rooms[at], &notice(sizes[at], file)),
        });
        (Self::of_streams(subject, report, &kept), true)
    }

    fn of_streams(
        subject: &str,
        report: &Report,
        streams @ [stdout, stderr]: &[String; 2],
    ) -> Self {
        if !report.success() {
            return Err(describe_failure(subject, report, streams)).into();
        }
        let stderr = (!stderr.trim().is_empty())
            .then(|| format!("[unwedge] stderr:\n{}", stderr.trim_end()));
        let leftovers = if had_leftovers(report) {
            let hint = "Leftovers live on only if the tool has background = \"keep\".";
            Some(format!("[unwedge] {subject} {report:#}. {hint}"))
        } else if !report.kept().is_empty() {
            Some(format!("[unwedge] {subject} {report:#}."))
        } else {
            None
        };
        Self {
            answer: Ok(stdout.trim().into()),
            remarks: stderr.into_iter().chain(leftovers).collect(),
        }
    }

    fn weight(&self) -> usize {
        weight(&self.text())
    }

    /// All of its blocks as one.
    pub fn text(&self) -> String {
        let (Ok(first) | Err(first)) = &self.answer;
        self.remarks.iter().fold(first.clone(), |text, remark| text + "\n\n" + remark)
    }
}
