# shellcheck shell=bash

streams_drained_in_turn() {
  caught_by 'TimedOut' children on_tokio::output::a_full_stderr_does_not_block_stdout
  edit adapter-common/src/process/streams/reader.rs 'index += 1;' 'index += self.pipes.len();'
}

sigkill_skipped() {
  caught_by 'the wrong actions' run_policy search_the_supervisor
  edit core/src/run/supervisor.rs 'self.actions.push_back(Action::Kill);' ''
}

pipes_not_read_at_the_finish() {
  caught_by 'output was lost' children on_tokio::leftovers::what_the_pipe_holds_is_read_even_with_no_linger
  edit adapter-common/src/process/active_run.rs 'reader.read_remaining();' ''
}

deadlock_despite_a_timeout() {
  caught_by 'is_deadlock' diagnosis a_cycle_is_a_deadlock_only_if_nothing_else_can_end_it
  edit core/src/run/diagnosis/reason.rs '    thread.timeout == Timeout::Never
        && thread.progress' '    thread.progress'
}

idle_connection_blamed() {
  caught_by 'kind: Network' children stuck::a_timer_is_not_explained_by_an_idle_connection
  edit core/src/run/diagnosis/reason.rs 'if is_idle_connection(descriptor, thread) {' 'if false {'
}

shell_keeps_a_stopped_commands_changes() {
  caught_by 'TimedOut, Some(true)' children on_tokio::shell::no_timeout_leaves_it_unusable
  edit adapter-common/src/process/shell.rs 'report.outcome() != Outcome::Exited' 'false'
}
