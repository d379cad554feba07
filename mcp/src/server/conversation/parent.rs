//! Finds the call in which our agent was started.

use std::time::Duration;

use unwedge_cli_common::ancestors::{ancestors, environment};
use unwedge_cli_common::disk;
use unwedge_tokio::Settings;

/// Its id. Codex keeps its variables from its servers, so an ancestor may have to tell.
///
/// A bare `UNWEDGE_SESSION` gives none, as nothing would tell when that session stops waiting.
pub async fn call(own: Settings) -> Option<String> {
    let has_a_parent =
        |settings: &Settings| settings.call().is_some() || settings.parent().is_some();
    if has_a_parent(&own) {
        return own.call();
    }
    let nearest = move || {
        let environments = ancestors().filter_map(|process| environment(process.pid));
        environments.map(Settings::from_vars).find(has_a_parent)?.call()
    };
    disk::within(Duration::from_secs(1), nearest).await?
}
