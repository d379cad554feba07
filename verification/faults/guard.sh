# shellcheck shell=bash

call_repeated() {
  caught_by 'a call was repeated\|notes are out of order\|the client lacks' schedules guard::long_schedules
  edit mcp/src/guard/server_queue.rs '*start >= read' '*start + 200 >= read'
}

late_answer_mixed_up() {
  caught_by 'share an id' schedules guard::long_schedules
  edit mcp/src/guard/open.rs 'self.ids.contains_key(&own)' 'self.has(&own)'
}

slow_server_replaced() {
  caught_by 'the wrong actions' schedules guard::long_schedules
  edit mcp/src/guard/liveness.rs 'const BUSY: u32 = 20' 'const BUSY: u32 = 2'
}

pinged_server_kept() {
  caught_by 'the wrong actions' schedules guard::long_schedules
  edit mcp/src/guard/liveness.rs 'if self.misses < MAX_MISSES {' 'if self.misses <= MAX_MISSES {'
}

log_of_input_spares() {
  caught_by 'the wrong actions' schedules guard::long_schedules
  edit mcp/src/guard/liveness.rs 'now.real >= input + echo' 'now.real + echo >= input'
}

secret_quoted() {
  caught_by 'a secret was quoted' schedules guard::long_schedules
  edit mcp/src/secrets.rs 'rest.strip_prefix("://").or' 'rest.strip_prefix("s://").or'
}
