//! Helpers for answering messages: their plain text, and replies that fit in a frame.

use std::pin::pin;
use std::task::{Context, Waker};

use unwedge_tokio::{AskError, Delivery, Message, Session};

/// The size of the protocol's largest frame, and so an upper bound on the text of a message.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// The text of a reply or of a tool's result. `Err` marks it as a failure.
pub type Answer = Result<String, String>;

/// A message's text, followed by its attachments.
pub fn full_text(message: &Message) -> String {
    let mut text = message.text().to_owned();
    for attachment in message.attachments() {
        text.push_str("\n\n--- attachment: ");
        text.push_str(attachment.name());
        text.push_str(" ---\n");
        text.push_str(attachment.content());
    }
    text
}

/// Whether the sender of `ask` still waits for the reply.
pub fn is_wanted(session: &Session, ask: &Message) -> bool {
    // `Session` offers only a future for this, so poll that once.
    let unwanted = pin!(session.unwanted(ask));
    unwanted.poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

/// Replies to `ask`. A text that is too large for a frame loses its middle.
///
/// How much fits depends on JSON's escapes and on the fields that the broker adds. So this tries the
/// whole text first, and then an eighth less each time: a compromise between the number of tries and
/// the text that is cut needlessly.
pub async fn reply_to_fit(
    session: &Session,
    ask: &Message,
    answer: &Answer,
) -> Result<Delivery, AskError> {
    let (Ok(whole) | Err(whole)) = answer;
    let mut text = whole.to_owned();
    let mut kept_bytes = whole.len();

    loop {
        let sent = match answer {
            Ok(_) => session.reply(ask, text).await,
            Err(_) => session.fail(ask, text).await,
        };
        let is_too_large = matches!(sent, Err(AskError::TooLarge { .. }));
        if !is_too_large || kept_bytes == 0 {
            return sent;
        }

        kept_bytes = kept_bytes.min(MAX_MESSAGE_BYTES) * 7 / 8;
        text = without_middle(whole, kept_bytes);
    }
}

/// The two ends of `text`, at most `kept_bytes` together, with a truncation line between them.
fn without_middle(text: &str, kept_bytes: usize) -> String {
    let size = text.len();
    debug_assert!(kept_bytes <= size);

    let mut head_end = kept_bytes / 2;
    while !text.is_char_boundary(head_end) {
        head_end -= 1;
    }
    let mut tail_start = size - kept_bytes / 2;
    while !text.is_char_boundary(tail_start) {
        tail_start += 1;
    }

    let head = &text[..head_end];
    let tail = &text[tail_start..];
    let omitted = tail_start - head_end;
    format!("{head}\n[truncated to fit in a message: {omitted} of {size} bytes left out]\n{tail}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_splits_no_character() {
        let cut = without_middle("a€€€z", 6);
        assert_eq!(cut, "a\n[truncated to fit in a message: 9 of 11 bytes left out]\nz");
    }
}
