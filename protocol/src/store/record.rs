//! The envelope that a file is stored in, and the pack that stands for several.

use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::frame::{Malformed, Object, Raw, encode, field};
use crate::prelude::*;

/// Why a file cannot be taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// It is torn, or is not what its place says.
    #[error("it is torn or corrupt: {0}")]
    Corrupt(#[from] Malformed),
    /// A later release wrote it.
    #[error("it has format version {0}, which needs a newer unwedge")]
    Newer(u64),
}

/// The contents of a stored file, in pi-intercom's form: a version, the fields of `header`, and a
/// payload with its hash.
pub(crate) fn seal(header: impl Serialize, payload: &str) -> String {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Record<'a, H> {
        format_version: u64,
        #[serde(flatten)]
        header: H,
        payload_sha256: String,
        payload: Raw<'a>,
    }
    let (payload_sha256, payload) = (sha256(payload), Raw(payload));
    encode(&Record { format_version: 1, header, payload_sha256, payload })
}

/// A stored file's fields, and its payload.
pub(crate) fn unseal(contents: &[u8]) -> Result<(Object<'_>, Raw<'_>), RecordError> {
    let record = Object::from_bytes(contents)?;
    match field(&record, "formatVersion")? {
        0 => return Err(Malformed("formatVersion").into()),
        1 => {}
        // It would have been unpacked, if it were whole and held this file.
        _ if contents.starts_with(PACK_START.as_bytes()) => return Err(Malformed("pack").into()),
        newer => return Err(RecordError::Newer(newer)),
    }
    let (payload, hash): (Raw<'_>, String) =
        (field(&record, "payload")?, field(&record, "payloadSha256")?);
    // Another program may have laid the file out.
    match hash == sha256(payload.0) || hash == sha256(&payload.compact()) {
        true => Ok((record, payload)),
        false => Err(Malformed("payloadSha256").into()),
    }
}

/// The contents of a file that only we read.
pub(crate) fn write(payload: &impl Serialize) -> String {
    seal((), &encode(payload))
}

/// The payload of such a file.
pub(crate) fn read<T: serde::de::DeserializeOwned>(contents: &[u8]) -> Result<T, RecordError> {
    Ok(serde_json::from_str(unseal(contents)?.1.0).map_err(|_| Malformed("payload"))?)
}

const PACK_START: &str = r#"{"formatVersion":2,"pack":"#;

/// The contents of one file that stands for several, each given by its name and contents. It is
/// linked under all of those names, so that one sync saves them all and each is deleted alone.
pub fn pack(files: &[(&str, &str)]) -> String {
    let members = files.iter().map(|(name, contents)| format!("\n{}:{contents}", encode(name)));
    format!("{PACK_START}{{{}}}}}", Vec::from_iter(members).join(","))
}

/// The files in a [`pack`], by name. A damaged one has none.
pub fn unpack(contents: &[u8]) -> Option<BTreeMap<String, Vec<u8>>> {
    let members = contents.strip_prefix(PACK_START.as_bytes())?.strip_suffix(b"}")?;
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(members).ok()?;
    Some(members.into_iter().map(|(name, file)| (name, file.get().into())).collect())
}

pub(crate) fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
