//! Finds the call in which our agent was started.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use unwedge_tokio::Settings;

use crate::shared::disk;

/// Its id. Codex keeps its variables from its servers, so an ancestor may have to tell.
///
/// A bare `UNWEDGE_SESSION` gives none, as nothing would tell when that session stops waiting.
pub async fn call(own: Settings) -> Option<String> {
    let has_a_parent =
        |settings: &Settings| settings.call().is_some() || settings.parent().is_some();
    if has_a_parent(&own) {
        return own.call();
    }
    let nearest = move || ancestors().filter_map(environment).find(has_a_parent)?.call();
    // Reading a process's memory waits for its page faults.
    disk::within(Duration::from_secs(1), nearest).await?
}

fn ancestors() -> impl Iterator<Item = u32> {
    let parent_of = |pid: &u32| {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        String::from_utf8_lossy(&stat).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of).take(16)
}

fn environment(pid: u32) -> Option<Settings> {
    let bytes = fs::read(format!("/proc/{pid}/environ")).ok()?;
    Some(Settings::from_vars(bytes.split(|&byte| byte == 0).filter_map(|variable| {
        let at = variable.iter().position(|&byte| byte == b'=')?;
        Some((OsStr::from_bytes(&variable[..at]), OsStr::from_bytes(&variable[at + 1..])))
    })))
}
