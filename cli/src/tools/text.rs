//! Reads a tool file as text, from UTF-8 or UTF-16.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use rustix::fs::{Mode, OFlags};

use super::error::{ToolError, tool_error};

pub const MAX_FILE_BYTES: usize = 4 << 20;

/// The file's text, with no byte order mark and with `\n` for every line ending.
pub fn read(path: &Path) -> Result<String, ToolError> {
    let bytes = read_bytes(path).map_err(|error| tool_error!("cannot read the file: {error}"))?;
    if bytes.len() > MAX_FILE_BYTES {
        let mib = MAX_FILE_BYTES >> 20;
        return Err(tool_error!("the file is too large: the limit is {mib} MiB"));
    }
    // A carriage return in a TOML string would otherwise reach bash as part of a word.
    Ok(decode(&bytes)?.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a FIFO would otherwise wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Both formats start with an ASCII character, so its zero bytes tell UTF-16 that has no mark.
fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, ToolError> {
    let unmarked = match bytes {
        // This would otherwise pass for UTF-16.
        [0xff, 0xfe, 0, 0, ..]
        | [0, 0, 0xfe, 0xff, ..]
        | [1..=127, 0, 0, 0, ..]
        | [0, 0, 0, 1..=127, ..] => {
            return Err(tool_error!("the file is in UTF-32; save it as UTF-8"));
        }
        [1..=127, 0, ..] => UTF_16LE,
        [0, 1..=127, ..] => UTF_16BE,
        _ => UTF_8,
    };
    match unmarked.decode(bytes) {
        (text, _, false) => Ok(text),
        (_, encoding, _) if encoding == UTF_8 => {
            let line =
                bytes[..Encoding::utf8_valid_up_to(bytes)].split(|&byte| byte == b'\n').count();
            Err(tool_error!("line {line} is not valid UTF-8; save the file in the UTF-8 encoding"))
        }
        _ => Err(tool_error!("the file is not valid UTF-16; save it as UTF-8")),
    }
}
