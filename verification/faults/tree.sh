# shellcheck shell=bash

stop_skipped() {
  caught_by 'was not stopped' run_policy tree::search_one_move
  edit core/src/run/tree/tracker.rs 'stop_policy: self.stop_policy(now),' 'stop_policy: StopPolicy::Nobody,'
}

slow_fork_missed() {
  caught_by 'was not stopped\|is taken for empty\|did not get one SIGTERM' run_policy tree::search_one_move
  edit core/src/run/tree/tracker.rs 'self.scan_is_stale || may_be_empty || may_be_ready' 'self.scan_is_stale'
}

daemons_missed() {
  caught_by 'was not stopped\|is taken for empty\|did not get one SIGTERM' run_policy tree::search_one_move
  edit core/src/run/tree/scan.rs 'let takes_daemons = self.options.reach == Reach::All;' 'let takes_daemons = false;'
}

# What the worker found before a request passes for its answer.
stale_findings() {
  caught_by 'stale findings' handoff_loom a_driver_is_woken_and_never_sees_what_was_found_before_it_asked
  edit adapter-common/src/os/tree/handoff.rs '            status = status.with_queued_request();' 'status.busy = true;'
}

# The keeper hears that the child has exited, and not that its daemon is to be spared.
keeper_not_told() {
  caught_by 'left == right' children on_tokio::keeper::wanted_daemons_and_the_broker_outlive_the_host
  edit adapter-common/src/os/tree/run.rs 'self.record.reach = reach;' 'let _ = reach;'
}
