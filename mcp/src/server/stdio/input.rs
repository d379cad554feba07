//! Reads and parses the lines of stdin, on a thread.

use std::io::{self, BufRead};

use tokio::sync::mpsc;

use super::parse::{Input, MAX_LINE_BYTES, parse_line};
use crate::rpc::Lines;

/// Starts the thread. The channel ends when stdin does.
pub fn read_stdin() -> io::Result<mpsc::Receiver<Input>> {
    // With room for only one input, a client that writes fast is held back by the pipe.
    let (sender, receiver) = mpsc::channel(1);
    std::thread::Builder::new().name("unwedge-stdin".into()).spawn(move || {
        if let Err(error) = read_to_end(io::stdin().lock(), &sender) {
            tracing::warn!("cannot read stdin: {error}");
        }
    })?;
    Ok(receiver)
}

fn read_to_end(mut source: impl BufRead, inputs: &mpsc::Sender<Input>) -> io::Result<()> {
    let mut lines = Lines::new(MAX_LINE_BYTES);
    loop {
        let buffer = source.fill_buf()?;
        let bytes_read = buffer.len();
        let is_at_end = bytes_read == 0;

        // A last line may lack its line feed, which `Lines::ending` supplies.
        let mut unread = if is_at_end { lines.ending() } else { buffer };
        while let Some(line) = lines.next(&mut unread) {
            for input in parse_line(line) {
                if inputs.blocking_send(input).is_err() {
                    // The server is ending.
                    return Ok(());
                }
            }
        }

        if is_at_end {
            return Ok(());
        }
        source.consume(bytes_read);
    }
}
