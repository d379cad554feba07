# shellcheck shell=bash

two_party_cycles_only() {
  caught_by 'a deadlock was missed' ledger asks::search_four_asks
  edit core/src/ledger/cycle_search.rs 'self.queue.push_back(neighbour);' ''
}

false_refusal() {
  caught_by 'a false refusal' ledger asks::search_four_asks
  edit core/src/ledger/cycle_search.rs '|| Some(id) == self.ignored' ''
}

inbound_edges_kept() {
  caught_by 'a wait outlives its target' ledger asks::search_four_asks
  edit core/src/ledger/mod.rs 'self.disconnect(now, session, |_| false);' \
    'self.disconnect(now, session, |_| true);'
}

late_expiry() {
  caught_by 'an edge is missing or a phantom' ledger asks::search_four_asks
  edit core/src/ledger/mod.rs 'now >= due' 'now > due'
}

requests_ahead_ignored() {
  caught_by 'a deadlock was missed' ledger pools::search_timeouts_and_reclaims
  edit core/src/ledger/stuck.rs 'Some(on_pool) => on_pool.served.len() < pool.slots(),' \
    'Some(_) => self.view.pools.held(pool).iter().filter(|claim| self.is_stuck(claim.session())).count() < pool.slots(),'
}

any_taken_for_all() {
  caught_by 'a false refusal' ledger pools::search_released_asks
  edit core/src/ledger/stuck.rs 'members.iter().any(' 'members.iter().all('
}

task_not_awaited() {
  caught_by 'an edge is missing or a phantom' ledger tasks::search_a_task_and_a_lock
  edit core/src/ledger/mod.rs 'Wait::declared(parent, task, now, tag)' 'Wait::declared(parent, task, now, tag).released()'
}

tasks_outlive_their_session() {
  caught_by 'a slot is leaked\|missing or a phantom\|wrong sessions\|outlives' ledger tasks::search_a_task_and_a_lock
  edit core/src/ledger/mod.rs 'self.tasks.of(session).collect()' 'self.tasks.of(session).skip(1).collect()'
}

# The search ahead of a wait does not follow waits for slots.
far_side_skipped() {
  caught_by 'a deadlock was missed' ledger pools::long_schedules
  edit core/src/ledger/view.rs '.filter(|(_, claim)| !claim.is_held())' '.filter(|_| false)'
}
