//! Holds the texts that a model has yet to read, and divides them among tool results. It has no
//! clock.
//!
//! A result takes as many texts as fit into the budget. A text that is too long for one result is
//! split, and its rest comes before any text that no result has carried yet.
//!
//! A result can still be lost on its way: the client may cancel the tool call and drop the result.
//! So the queue remembers which texts each recent result has carried:
//!
//! 1. `fill_wait_result` or `fill_ask_result` moves texts from the queue into a result.
//! 2. `result_sent`: the transport has queued the result. A cancel is heeded for [`CANCEL_WINDOW`] more.
//! 3. `result_written`: the client has the result, so the messages in it are acknowledged.
//!
//! At any of these steps, `handle_cancel` may put the texts back in the queue, in the order in
//! which they were first taken, and ahead of those that no result has carried yet.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use rmcp::model::RequestId;
use unwedge_tokio::Taken;

use crate::budget::{self, Budget, weight};

/// A cancel that comes this soon after a result has probably crossed it on the wire. The length is
/// a generous guess.
const CANCEL_WINDOW: Duration = Duration::from_secs(5);
/// Without a budget, a result takes no further text once it has this many bytes. Otherwise one
/// result would hold a whole mailbox. The size is a guess.
const FULL_WITHOUT_BUDGET: usize = 16 << 10;
/// Starts each part of a split text but the first.
const CONTINUED: &str = "[continued] ";
/// Ends a result whose last text has a further part.
const GOES_ON: &str =
    "\n\n[unwedge] This text goes on. Call `wait` now for its next part, before you act on it.";

/// The [`weight`] that the texts in one result may have: their size when written as JSON.
pub fn room_in_result(budget: Option<Budget>) -> usize {
    match budget {
        // `Budget::MIN` is far more than `GOES_ON`.
        Some(budget) => budget.room() - weight(GOES_ON),
        None => usize::MAX,
    }
}

/// A text for the model to read, such as a message or a slow tool's result, or one part of it.
#[derive(Debug)]
pub struct UnreadText {
    /// Says what the text is, as in `Message from bob:`. Each part repeats it.
    heading: String,
    body: String,
    has_previous_part: bool,
    has_next_part: bool,
    /// How a wake-up line names the text. `None` if the text should not wake the agent.
    wake_summary: Option<String>,
    /// The message to acknowledge once the client has this text. Only the last part holds it.
    unacknowledged: Option<Taken>,
    /// How many texts had gone into results before this one first did. `None` until then.
    turn: Option<u64>,
}

impl UnreadText {
    pub fn new(heading: String, body: String, wake_summary: Option<String>) -> Self {
        Self {
            heading,
            body,
            has_previous_part: false,
            has_next_part: false,
            wake_summary,
            unacknowledged: None,
            turn: None,
        }
    }

    /// Has `message` acknowledged once the client has all of this text. Until then the broker keeps
    /// the message, and delivers it again if the server ends.
    pub fn acknowledging(self, message: Taken) -> Self {
        Self { unacknowledged: Some(message), ..self }
    }

    fn render(&self) -> String {
        let prefix = if self.has_previous_part { CONTINUED } else { "" };
        [prefix, &self.heading, &self.body].concat()
    }

    /// Shortens this text to `room`, and returns the rest as its next part.
    fn split_off(&mut self, room: usize) -> Option<Self> {
        if weight(&self.render()) <= room {
            return None;
        }

        // Each part repeats the heading. A heading that takes over half of the room would crowd out
        // the body, so it is made a part of the body instead.
        if weight(&self.heading) > room / 2 {
            self.body.insert_str(0, &mem::take(&mut self.heading));
        }
        // `Budget::MIN` makes half of any room far more than `CONTINUED`, so this cannot underflow.
        let room_for_body = room - weight(CONTINUED) - weight(&self.heading);
        let fitting_length = budget::head(&self.body, room_for_body).len();
        debug_assert!(fitting_length < self.body.len(), "the whole text did not fit");

        let rest = Self {
            heading: self.heading.clone(),
            body: self.body.split_off(fitting_length),
            has_previous_part: true,
            has_next_part: self.has_next_part,
            wake_summary: self.wake_summary.clone(),
            unacknowledged: self.unacknowledged.take(),
            turn: self.turn,
        };
        self.has_next_part = true;
        Some(rest)
    }
}

/// Whether a result shows the heading of its text.
#[derive(Clone, Copy, Debug)]
pub enum Heading {
    Show,
    Omit,
}

/// What a client's cancel means for a result that has been sent already.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CancelMeaning {
    /// The client will drop the result, as MCP specifies.
    ResultIsDropped,
    /// The client has read the result. opencode cancels every tool call after that.
    ResultWasRead,
}

/// The text of a result of `wait` or `ask`.
#[derive(Debug)]
pub struct FilledResult {
    pub text: String,
    /// Whether its last text was split. The result then ends by telling the model so.
    pub has_next_part: bool,
}

/// The unread texts of one agent, and those in its recent results.
///
/// # Invariants
///
/// - Each text is either in `queue` or in one of the `recent_results`, until the client has it.
/// - A result is remembered for as long as it holds an unacknowledged message.
/// - In a result, only the last text can have a next part.
#[derive(Debug, Default)]
pub struct UnreadQueue {
    /// All that is unread and not in the session's own inbox: the outcomes of released asks and
    /// slow tools, bounces, the rest of a split text, and the texts of dropped results.
    queue: VecDeque<UnreadText>,
    recent_results: Vec<RecentResult>,
    /// The `turn` of the next text that goes into a result for the first time.
    next_turn: u64,
}

#[derive(Debug)]
struct RecentResult {
    request: RequestId,
    texts: Vec<UnreadText>,
    /// When the result was handed to the transport.
    sent: Option<Instant>,
}

impl UnreadQueue {
    pub fn push(&mut self, text: UnreadText) {
        self.queue.push_back(text);
    }

    pub fn count(&self) -> usize {
        self.queue.len()
    }

    /// The summary of the oldest text that should wake the agent.
    pub fn first_wake_summary(&self) -> Option<String> {
        self.queue.iter().find_map(|text| text.wake_summary.clone())
    }

    /// Fills the result of a `wait`, or returns `None` if nothing is unread.
    ///
    /// Queued texts come first. After those, `next_in_inbox` is given the room that is left, and
    /// returns the session's next message if that is likely to fit.
    pub fn fill_wait_result(
        &mut self,
        request: &RequestId,
        budget: Option<Budget>,
        mut next_in_inbox: impl FnMut(usize) -> Option<UnreadText>,
    ) -> Option<FilledResult> {
        // The first text is taken whatever its size, and is the only one that may be split.
        let mut first = self.pop(usize::MAX, &mut next_in_inbox)?;
        self.cut_to_fit(&mut first, budget);
        let mut rendered = first.render();
        let mut room = room_in_result(budget).saturating_sub(weight(&rendered));
        let mut texts = vec![first];

        loop {
            let is_full = budget.is_none() && rendered.len() >= FULL_WITHOUT_BUDGET;
            if is_full || ends_with_split_text(&texts) {
                break;
            }
            let Some(next) = self.pop(room, &mut next_in_inbox) else { break };
            let addition = format!("\n\n{}", next.render());
            let Some(room_after) = room.checked_sub(weight(&addition)) else {
                self.queue.push_front(next);
                break;
            };
            rendered += &addition;
            room = room_after;
            texts.push(next);
        }
        Some(self.finish_result(request, rendered, texts))
    }

    /// Fills the result of an `ask` with its `outcome`. What does not fit is queued.
    pub fn fill_ask_result(
        &mut self,
        request: &RequestId,
        budget: Option<Budget>,
        mut outcome: UnreadText,
        heading: Heading,
    ) -> FilledResult {
        self.cut_to_fit(&mut outcome, budget);
        let rendered = match heading {
            Heading::Show => outcome.render(),
            Heading::Omit => outcome.body.clone(),
        };
        self.finish_result(request, rendered, vec![outcome])
    }

    /// The next queued text, whatever its size, or else what `next_in_inbox` gives for `room`.
    fn pop(
        &mut self,
        room: usize,
        next_in_inbox: impl FnOnce(usize) -> Option<UnreadText>,
    ) -> Option<UnreadText> {
        match self.queue.pop_front() {
            Some(text) => Some(text),
            None => next_in_inbox(room),
        }
    }

    /// Cuts `text` to the size of one result, and queues its rest.
    fn cut_to_fit(&mut self, text: &mut UnreadText, budget: Option<Budget>) {
        let Some(rest) = text.split_off(room_in_result(budget)) else { return };
        // The texts that have had a turn stay ahead of all others, which `requeue` relies on. Only the
        // outcome of an ask, which bypasses the queue, can be new while such texts are waiting.
        let position = match rest.turn {
            Some(_) => 0,
            None => self.queue.iter().take_while(|queued| queued.turn.is_some()).count(),
        };
        self.queue.insert(position, rest);
    }

    /// Remembers that the result of `request` carries `texts`, which read as `rendered`.
    fn finish_result(
        &mut self,
        request: &RequestId,
        mut rendered: String,
        mut texts: Vec<UnreadText>,
    ) -> FilledResult {
        for text in &mut texts {
            if text.turn.is_none() {
                text.turn = Some(self.next_turn);
                self.next_turn += 1;
            }
        }
        let has_next_part = ends_with_split_text(&texts);
        if has_next_part {
            rendered += GOES_ON;
        }
        self.recent_results.push(RecentResult { request: request.clone(), texts, sent: None });
        FilledResult { text: rendered, has_next_part }
    }

    /// Records that the result of `request` has been handed to the transport.
    pub fn result_sent(&mut self, now: Instant, request: &RequestId) {
        self.forget_settled_results(now);
        for result in &mut self.recent_results {
            if result.request == *request && result.sent.is_none() {
                result.sent = Some(now);
            }
        }
    }

    /// Acknowledges the messages in the result of `request`, which the client now has.
    pub fn result_written(&mut self, request: &RequestId) {
        for result in self.recent_results.iter_mut().filter(|result| result.request == *request) {
            for text in &mut result.texts {
                if let Some(message) = text.unacknowledged.take() {
                    message.ack();
                }
            }
        }
    }

    /// Requeues the texts in the result of a cancelled `request`, unless the client has read them.
    pub fn handle_cancel(&mut self, now: Instant, request: &RequestId, meaning: CancelMeaning) {
        self.forget_settled_results(now);
        let is_lost = |result: &mut RecentResult| {
            let was_read = result.sent.is_some() && meaning == CancelMeaning::ResultWasRead;
            result.request == *request && !was_read
        };
        for result in self.recent_results.extract_if(.., is_lost) {
            for text in result.texts.into_iter().rev() {
                requeue(&mut self.queue, text);
            }
        }
    }

    /// Forgets the results that can no longer be cancelled, and have nothing left to acknowledge.
    fn forget_settled_results(&mut self, now: Instant) {
        self.recent_results.retain(|result| {
            let may_be_cancelled = result.sent.is_none_or(|sent| now - sent < CANCEL_WINDOW);
            may_be_cancelled || result.texts.iter().any(|text| text.unacknowledged.is_some())
        });
    }

    /// Checks the last invariant. The others hold across steps, so the tests check their effects.
    #[cfg(test)]
    fn assert_invariants(&self) {
        for result in &self.recent_results {
            let (_last, earlier) = result.texts.split_last().expect("no result is empty");
            assert!(earlier.iter().all(|text| !text.has_next_part));
        }
    }
}

/// Puts the text of a dropped result back, right after the last requeued text that had an earlier
/// turn. So the parts of a text stay in order, whichever of their results is cancelled first.
fn requeue(queue: &mut VecDeque<UnreadText>, text: UnreadText) {
    let had_earlier_turn = |other: &UnreadText| other.turn.is_some() && other.turn < text.turn;
    let position = match queue.iter().rposition(had_earlier_turn) {
        Some(earlier) => earlier + 1,
        None => 0,
    };
    queue.insert(position, text);
}

fn ends_with_split_text(texts: &[UnreadText]) -> bool {
    texts.last().is_some_and(|text| text.has_next_part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::tests::random_text;

    #[test]
    fn the_parts_of_a_cancelled_asks_outcome_stay_in_order_behind_a_requeued_text() {
        let budget = Some(Budget::parse("1000").unwrap());
        let text = |body: String| UnreadText::new(String::new(), body, None);
        let [wait, ask] = [1, 2].map(RequestId::Number);
        let mut unread = UnreadQueue::default();

        unread.push(text("x".into()));
        unread.fill_wait_result(&wait, budget, |_| None).unwrap();
        unread.handle_cancel(Instant::now(), &wait, CancelMeaning::ResultIsDropped);
        let outcome = format!("a{}", "b".repeat(1000));
        unread.fill_ask_result(&ask, budget, text(outcome.clone()), Heading::Omit);
        unread.handle_cancel(Instant::now(), &ask, CancelMeaning::ResultIsDropped);

        let bodies: String = unread.queue.iter().map(|text| text.body.as_str()).collect();
        assert_eq!(bodies, format!("x{outcome}"));
    }

    /// Texts come at random, and each result is read, dropped, or cancelled after it was read.
    #[test]
    fn every_text_is_read_once_whole_and_in_order_and_each_result_fits() {
        for seed in 0..400 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let now = Instant::now();
            let budget = Budget::parse(&rng.usize(1000..3000).to_string()).unwrap();
            let mut unread = UnreadQueue::default();
            let mut given = String::new();
            let mut read = String::new();

            for step in 0.. {
                unread.assert_invariants();
                let may_add = step < 20;
                if may_add && rng.bool() {
                    // Bodies have no line feeds, so those of the layout can be removed below.
                    let body = random_text(&mut rng, 2000).replace('\n', "\t") + ".";
                    given += &body;
                    unread.push(UnreadText::new("<head>\n".into(), body, None));
                    continue;
                }
                let request = RequestId::Number(step);
                let Some(result) = unread.fill_wait_result(&request, Some(budget), |_| None) else {
                    if may_add { continue } else { break }
                };
                assert!(weight(&result.text) <= budget.room());
                assert_eq!(result.has_next_part, result.text.ends_with(GOES_ON));

                let is_sent = rng.u8(..4) > 0;
                let meanings = [CancelMeaning::ResultIsDropped, CancelMeaning::ResultWasRead];
                let meaning = rng.choice(meanings).unwrap();
                let is_cancelled = !is_sent || rng.bool();
                if is_sent {
                    unread.result_sent(now, &request);
                }
                if is_cancelled {
                    unread.handle_cancel(now, &request, meaning);
                }
                if !is_cancelled || (is_sent && meaning == CancelMeaning::ResultWasRead) {
                    let mut bodies = result.text;
                    for layout in [GOES_ON, CONTINUED, "<head>", "\n"] {
                        bodies = bodies.replace(layout, "");
                    }
                    read += &bodies;
                }
            }
            assert_eq!(read, given);
        }
    }

    #[test]
    fn the_parts_of_dropped_results_come_again_in_order() {
        for cancels in [[0, 1, 2], [2, 1, 0], [1, 0, 2], [0, 2, 1]] {
            let mut unread = UnreadQueue::default();
            let budget = Budget::parse("1000").ok();
            let body = (0..1000).map(|number| format!("{number} ")).collect();
            unread.push(UnreadText::new("head ".into(), body, None));
            let read = |unread: &mut UnreadQueue, id| {
                unread.fill_wait_result(&RequestId::Number(id), budget, |_| None).unwrap().text
            };

            let first_time = [0, 1, 2].map(|id| read(&mut unread, id));
            for id in cancels {
                let request = RequestId::Number(id);
                unread.handle_cancel(Instant::now(), &request, CancelMeaning::ResultIsDropped);
            }
            assert_eq!([3, 4, 5].map(|id| read(&mut unread, id)), first_time);
        }
    }

    #[test]
    fn a_heading_that_fills_the_budget_is_divided_too() {
        let mut unread = UnreadQueue::default();
        let budget = Budget::parse("1000").ok();
        unread.push(UnreadText::new("H".repeat(2000), "B".repeat(2000), None));
        let request = RequestId::Number(1);
        let results = std::iter::from_fn(|| unread.fill_wait_result(&request, budget, |_| None));
        let letters = results.map(|result| result.text.replace(|c| c != 'H' && c != 'B', ""));
        assert_eq!(letters.take(100).collect::<String>(), "H".repeat(2000) + &"B".repeat(2000));
    }
}
