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
