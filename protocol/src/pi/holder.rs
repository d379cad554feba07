//! The rule that a live pi process keeps its session's id.
//!
//! A new connection normally takes over the session with its id. If one session is opened in two pi
//! processes, each would then reconnect and evict the other without end.

use alloc::format;
use alloc::string::String;

use serde::Serialize;

use crate::frame::{Profile, Text, encode, field};
use crate::limits::{self, truncate_to_bytes};

/// The most bytes of the holder's folder that the error's text repeats.
const MAX_FOLDER_BYTES: usize = 4 * limits::ID;

/// The `error` frame for a newcomer whose id is held.
#[derive(Serialize)]
struct SessionHeld<'a> {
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

/// The process id in the `holder`'s profile, if it is a real one and the `newcomer` does not share
/// it.
pub(crate) fn pid_if_different(holder: &Profile, newcomer: &Profile) -> Option<u32> {
    let pid = pid_of(holder)?;
    if pid > 0 && pid_of(newcomer) != Some(pid) { Some(pid) } else { None }
}

/// The `pid` in a profile, unless that number cannot be a process id.
fn pid_of(profile: &Profile) -> Option<u32> {
    let session = profile.object().ok()?;
    field(&session, "pid").ok()
}

/// The frame that tells a newcomer which process holds its id. There is one for any `holder` that
/// [`pid_if_different`] has given a process id for.
pub(crate) fn session_held_frame(holder: &Profile) -> Option<String> {
    let session = holder.object().ok()?;
    let pid: u32 = field(&session, "pid").ok()?;
    let cwd: Text = field(&session, "cwd").ok()?;
    let name = field(&session, "name").ok();

    let folder = cwd.decode();
    let folder = truncate_to_bytes(&folder, MAX_FOLDER_BYTES);
    Some(encode(&SessionHeld {
        r#type: "error",
        code: "E_SESSION_HELD",
        error: format!("Intercom session ID is held by live process {pid} in {folder}"),
        holder: Holder { pid, cwd, name },
    }))
}
