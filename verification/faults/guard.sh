# shellcheck shell=bash

call_repeated() {
  caught_by 'a request was repeated\|notes are out of order\|the client lacks' schedules guard::long_schedules
  edit mcp/src/guard/server_queue.rs 'line.offset >= total_read' 'line.offset + 200 >= total_read'
}

late_answer_mixed_up() {
  caught_by 'share an id\|an abandoned id was reused' schedules guard::long_schedules
  edit mcp/src/guard/request_table.rs 'is_aliased = self.receiver_ids.contains_key(&id)' 'is_aliased = self.is_open(&id)'
}

slow_server_replaced() {
  caught_by 'the wrong actions' schedules guard::long_schedules
  edit mcp/src/guard/liveness.rs 'const BUSY_DIVISOR: u32 = 20' 'const BUSY_DIVISOR: u32 = 2'
}

pinged_server_kept() {
  caught_by 'the wrong actions' schedules guard::long_schedules
  edit mcp/src/guard/liveness.rs 'if self.misses < MAX_MISSES {' 'if self.misses <= MAX_MISSES {'
}

log_of_input_spares() {
  caught_by 'the wrong actions' schedules guard::long_schedules
  edit mcp/src/guard/liveness.rs 'clock.real < input + echo_delay' 'clock.real + echo_delay < input'
}

secret_quoted() {
  caught_by 'a secret was quoted' schedules guard::long_schedules
  edit mcp/src/secrets/patterns.rs '= ["://",' '= ["s://",'
}
