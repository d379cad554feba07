//! The line that shows on a terminal while `ask` or `lock` waits.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use unwedge_cli_common::signals::is_foreground;
use unwedge_tokio::{Inert, show_duration};

use super::stderr;
use super::terminal::{self, ERASE_LINE, WRAPPING_OFF, WRAPPING_ON};

/// Awaits `wait`. If stderr is a terminal, a line there shows meanwhile for how long we have waited
/// for `target`, and how much of `timeout` is left.
pub async fn while_waiting<T>(target: &str, timeout: Duration, wait: impl Future<Output = T>) -> T {
    if !terminal::supports_escapes(io::stderr()) {
        return wait.await;
    }
    tokio::select! {
        output = wait => output,
        never = update_each_second(target, timeout) => match never {},
    }
}

async fn update_each_second(target: &str, timeout: Duration) -> Infallible {
    let started = Instant::now();
    let mut line = StatusLine { is_shown: false };
    let mut waited = Duration::ZERO;

    loop {
        waited += Duration::from_secs(1);
        sleep_until(started + waited).await;

        // A background job must not write over the shell's prompt.
        if is_foreground(io::stderr()) {
            let whole_seconds_left = Duration::from_secs(timeout.saturating_sub(waited).as_secs());
            line.show(&format!(
                "waiting for {}: {}, {} left",
                Inert(target),
                show_duration(waited),
                show_duration(whole_seconds_left),
            ));
        }
    }
}

/// A line on stderr that is rewritten in place, and erased on drop.
struct StatusLine {
    is_shown: bool,
}

impl StatusLine {
    fn show(&mut self, text: &str) {
        self.is_shown = true;
        // With wrapping off, a long text stays on one line, and so can be erased.
        stderr::write(format!("{ERASE_LINE}{WRAPPING_OFF}{text}{WRAPPING_ON}"));
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        // If we have moved to the background since, the line is the shell's prompt by now.
        if self.is_shown && is_foreground(io::stderr()) {
            stderr::write(ERASE_LINE);
        }
    }
}
