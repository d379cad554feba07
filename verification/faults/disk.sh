# shellcheck shell=bash

sync_skipped() {
  caught_by 'Ok(Queued)' sessions on_tokio::over_a_socket::mail_that_cannot_be_synced_is_refused
  edit adapter-common/src/broker/store.rs 'replace(path, contents, true)' 'replace(path, contents, false)'
}
