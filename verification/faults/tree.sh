# shellcheck shell=bash

stop_skipped() {
  caught_by 'was not stopped' run_policy containment::search_one_move
  edit core/src/run/tree/containment.rs 'stops: self.stops(now),' 'stops: Stops::Nobody,'
}

daemons_missed() {
  caught_by 'was not stopped\|is taken for empty\|did not get one SIGTERM' run_policy containment::search_one_move
  edit core/src/run/tree/census.rs 'self.walk.reach == Reach::All ||' 'self.walk.reach != Reach::All && false ||'
}

# What the sweeper found before a request passes for its answer.
stale_findings() {
  caught_by 'stale findings' handoff_loom a_driver_is_woken_and_never_sees_what_was_found_before_it_asked
  edit adapter-common/src/os/tree/handoff.rs '            status.empty = false;' ''
}

# The keeper hears that the child has exited, and not that its daemon is to be spared.
keeper_not_told() {
  caught_by 'left == right' children on_tokio::keeper::wanted_daemons_and_the_broker_outlive_the_host
  edit adapter-common/src/os/tree/mod.rs 'self.record.reach = reach;' 'let _ = reach;'
}
