//! The format of a stored file: a payload, wrapped with a version and a checksum.
//!
//! ```text
//! {"formatVersion":1,"payloadSha256":"…","payload":{…}}
//! ```
//!
//! This is how pi-intercom stores extension state, so its broker and ours can read each other's
//! state. Our other JSON files use the same form, except for batch files and pending-ask files.

use alloc::format;
use alloc::string::String;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::batch::is_batch;
use crate::frame::{Malformed, Object, Raw, encode, field};

/// Version 2 is taken by batch files (see `batch.rs`), which have another form.
const FORMAT_VERSION: u64 = 1;

/// Why a stored file cannot be restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// It is damaged, or does not hold what a file of its name should.
    #[error("it is torn or corrupt: {0}")]
    Corrupt(#[from] Malformed),
    /// A later release wrote it, in this version of the format.
    #[error("it has format version {0}, which needs a newer unwedge")]
    Newer(u64),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a, H> {
    format_version: u64,
    /// Further fields beside the payload. Only extension state has any.
    #[serde(flatten)]
    header: H,
    payload_sha256: String,
    payload: Raw<'a>,
}

/// The contents of a file that stores `payload`.
pub(crate) fn write(payload: &impl Serialize) -> String {
    let no_header = ();
    seal(no_header, &encode(payload))
}

/// The payload of a file that [`write()`] has made.
pub(crate) fn read<T: DeserializeOwned>(contents: &[u8]) -> Result<T, RecordError> {
    let (_, Raw(payload)) = unseal(contents)?;
    serde_json::from_str(payload).map_err(|_| Malformed("payload").into())
}

/// The contents of a file that stores the JSON `payload`, with the fields of `header` beside it.
pub(crate) fn seal(header: impl Serialize, payload: &str) -> String {
    encode(&Record {
        format_version: FORMAT_VERSION,
        header,
        payload_sha256: sha256(payload),
        payload: Raw(payload),
    })
}

/// Checks a file's version and checksum. Returns all of its fields, and its payload.
pub(crate) fn unseal(contents: &[u8]) -> Result<(Object<'_>, Raw<'_>), RecordError> {
    let record = Object::from_bytes(contents)?;
    match field(&record, "formatVersion")? {
        FORMAT_VERSION => {}
        // No release has written version 0, so that is damage and not a newer format.
        0 => return Err(Malformed("formatVersion").into()),
        // The driver takes each member out of its batch file before it comes here. A whole batch
        // file arrives only if it is damaged, or lacks the member whose name it is linked under.
        _ if is_batch(contents) => return Err(Malformed("pack").into()),
        newer => return Err(RecordError::Newer(newer)),
    }

    let payload: Raw<'_> = field(&record, "payload")?;
    let checksum: String = field(&record, "payloadSha256")?;
    // The checksum is that of compact JSON, but another program may have indented the file.
    let is_intact = checksum == sha256(payload.0) || checksum == sha256(&payload.compact());
    if !is_intact {
        return Err(Malformed("payloadSha256").into());
    }
    Ok((record, payload))
}

/// The SHA-256 of `text`, in lowercase hex.
pub(crate) fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
