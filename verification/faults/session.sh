# shellcheck shell=bash

missed_wake() {
  caught_by 'a missed wake' hub_loom races::a_replaced_waker
  edit core/src/session/state.rs 'wakes.store(&mut request.waker, waker);' ''
}

# The ask is judged under the lock, which is let go before the result is stored.
check_and_register_split() {
  caught_by 'not exactly one refusal' hub_loom races::crossing_asks
  edit adapter-common/src/ask/hub/shared.rs \
    'self.hub.with_ledger(now, |state, wakes| state.submit(submission, request, wakes))' \
    'let checked = self.hub.with_state(|state, _| state.ledger.clone());
        self.hub.with_ledger(now, |state, wakes| {
            state.ledger = checked;
            state.submit(submission, request, wakes)
        })'
}

wait_declared_again_by_name() {
  caught_by 'an edge is missing or a phantom' schedules system::long_schedules
  edit protocol/src/client/requests/mod.rs '*direction, peer.id());' '*direction, peer.name().unwrap_or(peer.id()));'
  edit protocol/src/client/requests/mod.rs 'exact: true, ..wait' 'exact: false, ..wait'
}

# The client acknowledges a message as soon as its user begins with it.
acknowledged_early() {
  caught_by 'accepted, and lost' schedules system::long_schedules
  edit protocol/src/client/machine/mod.rs 'ClientFrame::MailAttempts { mail_id, attempts }' \
    '{ let _ = attempts; ClientFrame::MailAck { mail_id } }'
}

# The same mistake in the inbox.
acknowledged_when_taken() {
  caught_by 'accepted, and lost' schedules system::long_schedules
  edit core/src/session/inbox.rs 'Progress::Unacknowledged { attempts: self.attempts + 1 }' \
    'Progress::Acknowledged'
}

# A claim is dropped just as its slot comes, and the hub takes it for one that has ended.
slot_leaked_on_cancel() {
  caught_by 'a slot is leaked' hub_loom slots::a_grant_against_a_cancel
  edit core/src/session/state.rs 'let was_open = request.is_open();' \
    'let was_open = request.response.is_none();'
}

hub_ignores_tasks() {
  caught_by 'a false refusal' hub_loom tasks::two_tool_calls_take_turns_at_a_lock
  edit adapter-common/src/ask/hub/state.rs 'Some(&LedgerEntry::Task(actor)) => Ok(actor),' \
    'Some(&LedgerEntry::Task(_)) => Ok(submission.session),'
}

hub_awaits_every_task() {
  caught_by 'a false refusal' hub_loom tasks::a_background_tasks_ask_against_its_target_asking_back
  edit adapter-common/src/ask/hub/state.rs 'Request::Task(kind) => self.begin_task(submission, *kind)' \
    'Request::Task(_) => self.begin_task(submission, unwedge_core::TaskKind::Awaited)'
}

background_task_awaited() {
  caught_by 'a false refusal' schedules system::long_schedules_with_tasks
  edit protocol/src/client/requests/mod.rs 'kind == TaskKind::Background,' 'kind == TaskKind::Background && false,'
}

silence_ignored() {
  caught_by 'more holders than slots' schedules system::a_slot_is_not_granted_twice_after_a_cut_that_its_holder_does_not_see
  edit protocol/src/client/claims.rs 'Stage::Pinging if is_silent' 'Stage::Pinging if false'
}

status_not_resent() {
  caught_by 'left == right' client the_status_is_sent_again_on_each_connection
  edit protocol/src/client/machine/connecting.rs 'self.send_status();' ''
}
