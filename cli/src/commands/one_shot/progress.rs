//! The line that shows on a terminal while a command waits.

use std::io;
use std::time::{Duration, Instant};

use unwedge_tokio::{Inert, show_duration};

use crate::shared::signals::is_foreground;
use crate::shared::{log, terminal};

const ERASE_LINE: &str = "\r\x1b[K";

pub async fn while_waiting<T>(target: &str, timeout: Duration, ask: impl Future<Output = T>) -> T {
    if !terminal::takes_escapes(io::stderr()) {
        return ask.await;
    }
    let show = async {
        let (started, mut line) = (Instant::now(), None);
        for second in 1.. {
            let waited = Duration::from_secs(second);
            tokio::time::sleep_until((started + waited).into()).await;
            let left = Duration::from_secs(timeout.saturating_sub(waited).as_secs());
            let (waited, left) = (show_duration(waited), show_duration(left));
            // A background job must not write over the prompt.
            if is_foreground(io::stderr()) {
                let text = format!("waiting for {}: {waited}, {left} left", Inert(target));
                line.get_or_insert_with(|| StatusLine);
                // With wrapping off, a long line stays one line, and so can be erased.
                log::say(format!("{ERASE_LINE}\x1b[?7l{text}\x1b[?7h"));
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        result = ask => result,
        never = show => never,
    }
}

/// A line that has been shown. It is erased on drop.
struct StatusLine;

impl Drop for StatusLine {
    fn drop(&mut self) {
        log::say(ERASE_LINE);
    }
}
