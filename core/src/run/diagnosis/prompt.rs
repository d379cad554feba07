//! Finds the line with which a program has asked for input.

use alloc::string::String;

use crate::run::transcript::{Form, Transcript};
use crate::run::{Capture, Keep, Output, Stream};

/// A longer line is no prompt. It is left out and not cut, since a cut could separate a secret from the
/// name by which it would be masked.
const MAX_PROMPT_BYTES: usize = 300;

/// The unfinished last line of the stream that was written last, or else of the other, as a screen would
/// show it.
pub fn find_prompt(transcript: &Transcript) -> Option<String> {
    let streams = match transcript.latest_stream() {
        Stream::Stdout => [Stream::Stdout, Stream::Stderr],
        Stream::Stderr => [Stream::Stderr, Stream::Stdout],
    };
    streams.into_iter().find_map(|stream| unfinished_line(&transcript.output(stream)))
}

fn unfinished_line(output: &Output) -> Option<String> {
    let line = output.bytes().rsplit(|&byte| byte == b'\n').next()?;
    // With no line feed in the tail of a truncated stream, the line's start has been dropped.
    let is_cut = output.is_truncated() && line.len() >= output.tail().len();
    if is_cut || line.len() > MAX_PROMPT_BYTES { None } else { visible_text(line) }
}

fn visible_text(line: &[u8]) -> Option<String> {
    let mut screen = Transcript::new(Capture::new(Capture::DEFAULT_CAP, Keep::Head), Form::Clean);
    screen.push(Stream::Stdout, line);
    screen.close();
    let output = screen.output(Stream::Stdout);
    let text = String::from_utf8_lossy(output.bytes());
    if text.trim().is_empty() { None } else { Some(text.trim().into()) }
}
