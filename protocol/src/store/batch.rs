//! The format of a batch file, which holds several mail files so that one sync saves them all.
//!
//! ```text
//! {"formatVersion":2,"pack":{
//! "00000000000000000001.json":{…},
//! "00000000000000000002.json":{…}}}
//! ```
//!
//! The driver hard-links the file under each member's name, and a name stands only for its own
//! member. So deleting a name deletes one message, whose text stays on the disk until the last name
//! goes.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

use serde_json::value::RawValue;

use crate::frame::encode;

/// The bytes that every batch file starts with.
const START: &str = r#"{"formatVersion":2,"pack":"#;

/// The contents of a batch file that holds these files, each given as its name and its JSON.
pub fn encode_batch(files: &[(&str, &str)]) -> String {
    let mut batch = String::from(START);
    batch.push('{');
    for (index, (name, contents)) in files.iter().enumerate() {
        if index > 0 {
            batch.push(',');
        }
        batch.extend(["\n", &encode(name), ":", contents]);
    }
    batch.push_str("}}");
    batch
}

/// The files in a batch file, by name. Returns `None` for any other file, and for a damaged one.
pub fn decode_batch(contents: &[u8]) -> Option<BTreeMap<String, Vec<u8>>> {
    let members = contents.strip_prefix(START.as_bytes())?.strip_suffix(b"}")?;
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(members).ok()?;
    Some(members.into_iter().map(|(name, file)| (name, file.get().into())).collect())
}

/// Whether a file starts as a batch file does, even if the rest is damaged.
pub(super) fn is_batch(contents: &[u8]) -> bool {
    contents.starts_with(START.as_bytes())
}
