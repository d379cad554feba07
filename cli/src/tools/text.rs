//! A tool file's bytes as text, however an editor saved them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::error::{Flaw, flaw};

pub const MAX_FILE_BYTES: usize = 4 << 20;

/// The file's text, with no byte order mark and with `\n` for every line ending.
pub fn read(path: &Path) -> Result<String, Flaw> {
    let bytes = read_bytes(path).map_err(|error| flaw!("cannot read the file: {error}"))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(flaw!("the file is too large: the limit is {} MiB", MAX_FILE_BYTES >> 20));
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

/// Both formats start with an ASCII character, so its zero bytes tell the encoding without a mark.
fn decode(bytes: &[u8]) -> Result<String, Flaw> {
    match bytes {
        [0xff, 0xfe, 0, 0, ..]
        | [0, 0, 0xfe, 0xff, ..]
        | [1..=127, 0, 0, 0, ..]
        | [0, 0, 0, 1..=127, ..] => Err(flaw!("the file is in UTF-32; save it as UTF-8")),
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes),
        _ => str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            flaw!("line {line} is not valid UTF-8; save the file in the UTF-8 encoding")
        }),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Flaw> {
    let (pairs, odd) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>();
    (text.ok().filter(|_| odd.is_empty()))
        .ok_or_else(|| flaw!("the file is not valid UTF-16; save it as UTF-8"))
}
