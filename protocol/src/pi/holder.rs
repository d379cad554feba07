//! The rule that a live pi process keeps its session's id.
//!
//! A new connection, the *newcomer*, normally takes the session with its id from that id's current
//! *holder*. If one session is opened in two pi processes, each would then reconnect and evict the
//! other without end. So the newcomer is refused while the holder's process lives.
//! `broker/router/sessions.rs` applies the rule.

use alloc::format;
use alloc::string::String;

use serde::Serialize;

use crate::broker::identity::MAX_FOLDER_BYTES;
use crate::frame::{Malformed, Profile, Text, encode, field};
use crate::limits::truncate_to_bytes;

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

/// The `holder`'s process id, if the `newcomer` is another process. It is `None` also if the holder
/// has given no usable id, such as 0, since then there is no process to check.
pub(crate) fn pid_if_different(holder: &Profile, newcomer: &Profile) -> Option<u32> {
    let pid = pid_of(holder)?;
    if pid > 0 && pid_of(newcomer) != Some(pid) { Some(pid) } else { None }
}

/// The `pid` in a profile. A client may give any number there, so it is `None` for one that is
/// negative, has a fraction, or is too large.
fn pid_of(profile: &Profile) -> Option<u32> {
    let session = profile.object().ok()?;
    field(&session, "pid").ok()
}

/// The frame that tells a newcomer that the process `pid` holds its id. It fails only if the
/// `holder` has no `cwd`, without which no session can register.
pub(crate) fn session_held_frame(holder: &Profile, pid: u32) -> Result<String, Malformed> {
    let session = holder.object()?;
    let cwd: Text = field(&session, "cwd")?;
    // A session need not have a name.
    let name = field(&session, "name").ok();

    // A client can make its `cwd` half a frame long, so the text repeats only the start of it.
    let folder = cwd.decode();
    let folder = truncate_to_bytes(&folder, MAX_FOLDER_BYTES);
    Ok(encode(&SessionHeld {
        r#type: "error",
        code: "E_SESSION_HELD",
        error: format!("Intercom session ID is held by live process {pid} in {folder}"),
        holder: Holder { pid, cwd, name },
    }))
}
