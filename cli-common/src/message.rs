//! Helpers for answering messages: their plain text, and replies that fit in a frame.

use std::fmt::Write;
use std::pin::pin;
use std::task::{Context, Waker};

use unwedge_tokio::{AskError, Delivery, Message, Report, Session};

/// The text of a reply or of a tool's result. `Err` marks it as a failure.
pub type Answer = Result<String, String>;

/// A message's text, followed by its attachments.
pub fn transcript(message: &Message) -> String {
    message.attachments().iter().fold(message.text().to_owned(), |mut text, file| {
        let _ = write!(text, "\n\n--- attachment: {} ---\n{}", file.name(), file.content());
        text
    })
}

/// The text of a run's stdout and stderr.
pub fn printed(report: &Report) -> [String; 2] {
    [report.stdout().text(), report.stderr().text()]
}

/// Whether a run has left processes that were ended, or could not be.
pub fn had_leftovers(report: &Report) -> bool {
    report.descendants_ended() > 0 || !report.survivors().is_empty()
}

/// How a handler's run failed, and what it printed.
pub fn describe_failure(subject: &str, report: &Report, [stdout, stderr]: &[String; 2]) -> String {
    let printed = [("stderr", stderr), ("stdout", stdout)];
    let printed = printed.iter().filter(|(_, text)| !text.trim().is_empty());
    printed.fold(format!("{subject} {report:#}"), |why, (name, text)| {
        format!("{why}\n{name}:\n{}", text.trim_end_matches(['\n', '\r']))
    })
}

/// Replies. A text that is too large for a frame loses its middle.
pub async fn reply_to_fit(
    session: &Session,
    ask: &Message,
    answer: &Answer,
) -> Result<Delivery, AskError> {
    let (Ok(whole) | Err(whole)) = answer;
    let (mut text, mut keep) = (whole.to_owned(), whole.len());
    loop {
        let sent = match answer {
            Ok(_) => session.reply(ask, text).await,
            Err(_) => session.fail(ask, text).await,
        };
        // How much fits depends on JSON's escapes and on the broker's fields, so find out by trying.
        if !matches!(sent, Err(AskError::TooLarge { .. })) || keep == 0 {
            return sent;
        }
        keep = keep.min(1 << 20) * 7 / 8;
        text = without_middle(whole, keep);
    }
}

fn without_middle(text: &str, keep: usize) -> String {
    let size = text.len();
    let head = (0..=keep / 2).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
    let tail = (size - keep / 2..).find(|&at| text.is_char_boundary(at)).unwrap_or(size);
    let notice =
        format!("[truncated to fit in a message: {} of {size} bytes left out]", tail - head);
    format!("{}\n{notice}\n{}", &text[..head], &text[tail..])
}

/// Whether the sender of `ask` still waits for the reply.
pub fn is_wanted(session: &Session, ask: &Message) -> bool {
    pin!(session.unwanted(ask)).poll(&mut Context::from_waker(Waker::noop())).is_pending()
}
