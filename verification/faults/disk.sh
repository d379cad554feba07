# shellcheck shell=bash

sync_skipped() {
  caught_by 'Ok(Queued)' sessions on_tokio::over_a_socket::mail_that_cannot_be_synced_is_refused
  edit adapter-common/src/broker/jobs.rs '{name}"), contents, Durability::Synced)' '{name}"), contents, Durability::Unsynced)'
}
