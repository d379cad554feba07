# shellcheck shell=bash

two_party_cycles_only() {
  caught_by 'a deadlock was missed' ledger asks::search_four_asks
  edit core/src/ledger/search.rs 'self.queue.push_back(next);' ''
}

false_refusal() {
  caught_by 'a false refusal' ledger asks::search_four_asks
  edit core/src/ledger/search.rs '|| Some(id) == self.ignored' ''
}

inbound_edges_kept() {
  caught_by 'an edge is missing or a phantom' ledger asks::search_four_asks
  edit core/src/ledger/mod.rs 'self.disconnect(now, session, |_| false);' \
    'self.disconnect(now, session, |_| true);'
}

late_expiry() {
  caught_by 'an edge is missing or a phantom' ledger asks::search_four_asks
  edit core/src/ledger/mod.rs 'now >= *due' 'now > *due'
}

requests_ahead_ignored() {
  caught_by 'a deadlock was missed' ledger pools::search_timeouts_and_reclaims
  edit core/src/ledger/stuck.rs 'line.front.insert(id);' \
    'if waits.pools.claim(id).is_held() { line.front.insert(id); }'
  edit core/src/ledger/stuck.rs '!self.lines[&*pool.key].front.contains(id)' \
    'self.lines[&*pool.key].behind.contains(id)'
}

any_taken_for_all() {
  caught_by 'a false refusal' ledger pools::search_released_asks
  edit core/src/ledger/stuck.rs 'among.iter().all(' 'among.iter().any('
}

task_not_awaited() {
  caught_by 'an edge is missing or a phantom' ledger tasks::search_a_task_and_a_lock
  edit core/src/ledger/mod.rs 'Wait::declared(parent, task, now, tag)' 'Wait::declared(parent, task, now, tag).released()'
}

tasks_outlive_their_session() {
  caught_by 'a slot is leaked\|missing or a phantom\|wrong sessions' ledger tasks::search_a_task_and_a_lock
  edit core/src/ledger/mod.rs 'self.tasks.of(session));' 'self.tasks.of(session).skip(1));'
}

# The search ahead of a wait does not follow waits for slots.
far_side_skipped() {
  caught_by 'a deadlock was missed' ledger pools::long_schedules
  edit core/src/ledger/stuck.rs '.filter(|(_, claim)| !claim.is_held());' '.filter(|_| false);'
}
