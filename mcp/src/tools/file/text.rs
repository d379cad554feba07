//! Reads a tool file as text, from UTF-8, or from UTF-16 with a byte order mark.

use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;
use unwedge_adapter::internal::open_without_waiting;

use crate::tools::error::{ToolError, tool_error};

/// Bounds the memory for parsing one file. It is a generous guess: room for thousands of tools.
pub const MAX_FILE_BYTES: usize = 4 << 20;

/// The file's text, with no byte order mark and with `\n` for every line ending.
pub fn read(path: &Path) -> Result<String, ToolError> {
    let bytes = read_bytes(path)
        .map_err(|error| tool_error!("cannot read the file: {error}").transient())?;
    if bytes.len() > MAX_FILE_BYTES {
        let mib = MAX_FILE_BYTES >> 20;
        return Err(tool_error!("the file is too large: the limit is {mib} MiB"));
    }

    // A byte order mark overrides the UTF-8 that is named here.
    let (text, encoding, is_damaged) = UTF_8.decode(&bytes);
    if text.contains('\0') {
        return Err(tool_error!(
            "the file holds NUL bytes, like UTF-16 with no byte order mark or UTF-32; save it as UTF-8"
        ));
    }
    if is_damaged {
        let before_damage = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = before_damage.matches('\n').count() + 1;
        let encoding = encoding.name();
        return Err(tool_error!("line {line} is not valid {encoding}; save the file as UTF-8"));
    }

    // `decode` has removed only the first byte order mark, if there are several. Carriage returns
    // go too, since one in a TOML string would reach bash as part of a word.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads at most one byte more than the limit, which is enough to tell that a file is too large.
fn read_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let file = open_without_waiting(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
