//! What the model has yet to read, and how that is divided among results.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rmcp::model::RequestId;
use unwedge_tokio::Taken;

use crate::budget::{self, Budget, weight};

/// A cancel that comes this soon after a result has probably crossed it on the wire.
const CANCEL_WINDOW: Duration = Duration::from_secs(5);
/// Without a budget, a result takes no further note once it is this long.
const BATCH_BYTES: usize = 16 << 10;
const CONTINUED: &str = "[continued] ";
const GOES_ON: &str =
    "\n\n[unwedge] This text goes on. Call `wait` now for its next part, before you act on it.";
pub const MORE: &str = "\n\n[unwedge] There is more to read: call `wait` again.";

/// Something for the model to read, or a part of it.
#[derive(Debug, Default)]
pub struct Note {
    /// What it is. Each part repeats this.
    head: String,
    body: String,
    is_continued: bool,
    goes_on: bool,
    /// How a doorbell's notice names it, unless it should wake nobody.
    pub cause: Option<String>,
    /// The message that it tells of, until a result has carried its last part.
    pub taken: Option<Taken>,
}

impl Note {
    pub fn new(head: String, body: String, cause: Option<String>) -> Self {
        Self { head, body, cause, ..Self::default() }
    }

    fn text(&self) -> String {
        [if self.is_continued { CONTINUED } else { "" }, &self.head, &self.body].concat()
    }

    /// Splits off what does not fit.
    fn split(&mut self, room: usize) -> Option<Self> {
        if weight(&self.text()) <= room {
            return None;
        }
        if weight(&self.head) > room / 2 {
            self.body.insert_str(0, &std::mem::take(&mut self.head));
        }
        let room = room - weight(CONTINUED) - weight(&self.head);
        let body = self.body.split_off(budget::head(&self.body, room).len());
        (!body.is_empty()).then(|| Self {
            head: self.head.clone(),
            body,
            is_continued: true,
            goes_on: std::mem::replace(&mut self.goes_on, true),
            cause: self.cause.clone(),
            taken: self.taken.take(),
        })
    }
}

/// The weight of the notes in one result.
pub fn room(budget: Option<Budget>) -> usize {
    budget.map_or(usize::MAX, |budget| budget.room() - weight(GOES_ON))
}

/// What a cancel says about a result that has been sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cancel {
    DropsTheResult,
    FollowsTheResult,
}

#[derive(Debug, Default)]
pub struct Unread {
    /// What the session does not hold: how released asks and slow tools ended, the rest of a long text,
    /// and results that were lost.
    notes: VecDeque<Note>,
    recent: Vec<Carried>,
}

/// The notes in a recent result.
#[derive(Debug)]
struct Carried {
    request: RequestId,
    notes: Vec<Note>,
    /// When it was handed to the transport.
    sent: Option<Instant>,
}

impl Unread {
    pub fn push(&mut self, note: Note) {
        self.notes.push_back(note);
    }

    pub fn count(&self) -> usize {
        self.notes.len()
    }

    /// The oldest reason to wake the agent.
    pub fn cause(&self) -> Option<String> {
        self.notes.iter().find_map(|note| note.cause.clone())
    }

    /// The result of a `wait`, and whether its last text goes on. `arrived` gives the session's next
    /// message, unless that is heavier than it is told.
    pub fn take(
        &mut self,
        request: &RequestId,
        budget: Option<Budget>,
        mut arrived: impl FnMut(usize) -> Option<Note>,
    ) -> Option<(String, bool)> {
        let mut first = self.notes.pop_front().or_else(|| arrived(usize::MAX))?;
        self.keep_rest(&mut first, budget);
        let (mut text, mut goes_on, mut notes) = (first.text(), first.goes_on, vec![first]);
        let mut left = room(budget).saturating_sub(weight(&text));
        while !goes_on
            && (budget.is_some() || text.len() < BATCH_BYTES)
            && let Some(note) = self.notes.pop_front().or_else(|| arrived(left))
        {
            let more = format!("\n\n{}", note.text());
            let Some(rest) = left.checked_sub(weight(&more)) else {
                self.notes.push_front(note);
                break;
            };
            (text, left, goes_on) = (text + &more, rest, note.goes_on);
            notes.push(note);
        }
        self.recent.push(Carried { request: request.clone(), notes, sent: None });
        Some((text + if goes_on { GOES_ON } else { "" }, goes_on))
    }

    /// The result of an `ask`, and whether it goes on. A `bare` one does not say what it is.
    pub fn answer(
        &mut self,
        request: &RequestId,
        budget: Option<Budget>,
        mut note: Note,
        bare: bool,
    ) -> (String, bool) {
        self.keep_rest(&mut note, budget);
        let (text, goes_on) = (if bare { note.body.clone() } else { note.text() }, note.goes_on);
        self.recent.push(Carried { request: request.clone(), notes: vec![note], sent: None });
        (text + if goes_on { GOES_ON } else { "" }, goes_on)
    }

    fn keep_rest(&mut self, note: &mut Note, budget: Option<Budget>) {
        if let Some(rest) = note.split(room(budget)) {
            self.notes.push_front(rest);
        }
    }

    fn carried(&mut self, request: &RequestId) -> impl Iterator<Item = &mut Carried> {
        self.recent.iter_mut().filter(move |it| it.request == *request)
    }

    /// The result of `request` is on its way.
    pub fn sent(&mut self, now: Instant, request: &RequestId) {
        self.forget_old(now);
        self.carried(request).for_each(|it| it.sent = it.sent.or(Some(now)));
    }

    /// Acknowledges the messages that the result of `request` has carried to the client.
    pub fn written(&mut self, request: &RequestId) {
        let notes = self.carried(request).flat_map(|it| &mut it.notes);
        notes.filter_map(|note| note.taken.take()).for_each(Taken::ack);
    }

    /// Makes unread again what the result of a cancelled request carried, if the client drops it.
    pub fn cancelled(&mut self, now: Instant, request: &RequestId, cancel: Cancel) {
        self.forget_old(now);
        let is_lost = |it: &mut Carried| {
            it.request == *request && (it.sent.is_none() || cancel == Cancel::DropsTheResult)
        };
        for note in self.recent.extract_if(.., is_lost).flat_map(|it| it.notes.into_iter().rev()) {
            self.notes.push_front(note);
        }
    }

    fn forget_old(&mut self, now: Instant) {
        self.recent.retain(|Carried { notes, sent, .. }| {
            sent.is_none_or(|at| now - at < CANCEL_WINDOW)
                || notes.iter().any(|it| it.taken.is_some())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::tests::random_text;

    /// Notes come, and results are read, dropped or cancelled after reading, in any order.
    #[test]
    fn every_text_is_read_once_whole_and_in_order_and_each_result_fits() {
        for seed in 0..400 {
            let (mut rng, now) = (fastrand::Rng::with_seed(seed), Instant::now());
            let budget = Budget::parse(&rng.usize(1000..3000).to_string()).unwrap();
            let (mut unread, mut given, mut read) =
                (Unread::default(), String::new(), String::new());
            for step in 0.. {
                if step < 20 && rng.bool() {
                    // Nothing but the layout has line feeds.
                    let body = random_text(&mut rng, 2000).replace('\n', "\t") + ".";
                    given += &body;
                    unread.push(Note::new("<head>\n".into(), body, None));
                    continue;
                }
                let request = RequestId::Number(step);
                let Some((text, goes_on)) = unread.take(&request, Some(budget), |_| None) else {
                    if step < 20 { continue } else { break }
                };
                assert!(weight(&text) <= budget.room() && goes_on == text.ends_with(GOES_ON));
                let (is_sent, cancel) = (
                    rng.u8(..4) > 0,
                    rng.choice([Cancel::DropsTheResult, Cancel::FollowsTheResult]).unwrap(),
                );
                let is_cancelled = !is_sent || rng.bool();
                if is_sent {
                    unread.sent(now, &request);
                }
                if is_cancelled {
                    unread.cancelled(now, &request, cancel);
                }
                if !is_cancelled || (is_sent && cancel == Cancel::FollowsTheResult) {
                    read += &[GOES_ON, CONTINUED, "<head>", "\n"]
                        .iter()
                        .fold(text, |it, ours| it.replace(ours, ""));
                }
            }
            assert_eq!(read, given);
        }
    }

    #[test]
    fn a_head_that_fills_the_budget_is_divided_too() {
        let (mut unread, budget) = (Unread::default(), Budget::parse("1000").ok());
        unread.push(Note::new("H".repeat(2000), "B".repeat(2000), None));
        let results = std::iter::from_fn(|| unread.take(&RequestId::Number(1), budget, |_| None));
        let letters = results.map(|(text, _)| text.replace(|c| c != 'H' && c != 'B', ""));
        assert_eq!(letters.take(100).collect::<String>(), "H".repeat(2000) + &"B".repeat(2000));
    }
}
