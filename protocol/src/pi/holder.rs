//! A live process keeps its id. Otherwise a session that is opened twice evicts itself without end.

use crate::frame::{Profile, Text, encode, field};
use crate::limits::{self, clip};
use crate::prelude::*;

#[derive(Serialize)]
struct Held<'a> {
    r#type: &'a str,
    code: &'a str,
    error: String,
    holder: Holder<'a>,
}

#[derive(Serialize)]
struct Holder<'a> {
    pid: u32,
    cwd: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Text<'a>>,
}

/// The holder's process id, if it has a real one and the newcomer has another.
pub(crate) fn rival_pid(holder: &Profile, newcomer: &Profile) -> Option<u32> {
    let pid = |profile: &Profile| field::<u32>(&profile.object().ok()?, "pid").ok();
    pid(holder).filter(|&own| own > 0 && Some(own) != pid(newcomer))
}

/// The frame that refuses a newcomer.
pub(crate) fn held(holder: &Profile) -> Option<String> {
    let session = holder.object().ok()?;
    let (pid, cwd): (u32, Text) = (field(&session, "pid").ok()?, field(&session, "cwd").ok()?);
    let folder = cwd.decode();
    let folder = clip(&folder, 4 * limits::ID);
    let error = format!("Intercom session ID is held by live process {pid} in {folder}");
    let holder = Holder { pid, cwd, name: field(&session, "name").ok() };
    Some(encode(&Held { r#type: "error", code: "E_SESSION_HELD", error, holder }))
}
