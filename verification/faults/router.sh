# shellcheck shell=bash

pi_asker_not_woken() {
  caught_by 'clients heard the wrong outcomes' schedules broker::long_schedules_of_asks
  edit protocol/src/broker/waits/endings.rs 'if let Some(frame) = message {' \
    'if let Some(frame) = message.filter(|_| false) {'
}

scopes_ignored() {
  caught_by 'a frame crossed scopes' schedules broker::traffic_of_every_kind
  edit protocol/src/broker/roster/registration.rs 'register.scope_id.as_deref().unwrap_or_default()' '""'
}

resend_delivered_twice() {
  caught_by 'delivered twice' schedules broker::traffic_of_every_kind
  edit protocol/src/broker/history.rs 'status => Some(status.clone()),' \
    'Ok(sent) if sent.delivery == crate::frame::Delivery::SocketDelivered => None,
    status => Some(status.clone()),'
}

mail_lost() {
  caught_by 'was accepted, and lost' schedules broker::traffic_of_every_kind
  edit protocol/src/broker/mail/mod.rs 'self.forward_and_deliver(cx, owner, &[]);' \
    'delete_file(cx.disk, number); self.forward_and_deliver(cx, owner, &[]);'
}

names_leaked() {
  caught_by 'something remains' schedules broker::traffic_of_every_kind
  edit protocol/src/broker/roster/mod.rs 'self.scopes.remove(scope_name);' ''
}

# Mail for a client without a mailbox must be refused, or else bounce.
one_shot_gets_mail() {
  caught_by 'accepted, and lost' schedules system::long_schedules
  edit protocol/src/broker/messages/routing.rs 'target.identity.one_shot && needs_mailbox' 'false'
  edit protocol/src/broker/messages/saving.rs '!has_mailbox && cx.reachable(mail.receiver).is_none()' 'false'
  edit protocol/src/broker/mail/delivery.rs 'cx.roster.is_one_shot(session);' 'false;'
}

mail_not_synced() {
  caught_by 'accepted, and lost' schedules system::long_schedules
  edit protocol/src/broker/mail/mod.rs 'Job::SaveMail { name, contents }' \
    'Job::WriteUnsynced { path: format!("mail/{name}"), contents }'
}

sender_not_told() {
  caught_by 'accepted, and lost' schedules system::long_schedules
  edit protocol/src/broker/mail/mod.rs 'self.bounces.add(cx.roster, mail, cause);' ''
}

granted_before_the_held_slots_file() {
  caught_by 'more holders than slots' schedules system::a_slot_is_not_granted_twice_across_a_crash
  edit protocol/src/broker/waits/slots/held_file.rs 'self.state == FileState::Exists' 'self.state != FileState::Missing'
}

no_time_to_reclaim() {
  caught_by 'more holders than slots' schedules system::a_slot_is_not_granted_twice_across_a_crash
  edit protocol/src/broker/waits/slots/mod.rs 'self.ledger.pause_grants(now + limits::RECLAIM_TIME);' \
    'let _ = now + limits::RECLAIM_TIME;'
}

broker_ignores_tasks() {
  caught_by 'a false refusal' schedules system::long_schedules_with_tasks
  edit protocol/src/broker/waits/tasks.rs 'Some(task) => Ok(task.actor),' 'Some(_) => Ok(session),'
}

slot_not_orphaned() {
  caught_by 'more holders than slots\|has no cause' schedules system::long_schedules_with_pools
  edit protocol/src/broker/waits/mod.rs 'self.orphan_slot(now, claim),' 'self.cancel_in_ledger(now, claim),'
}

lease_not_watched() {
  caught_by 'more holders than slots' schedules system::a_slot_is_not_granted_twice_after_a_cut_that_its_holder_does_not_see
  edit protocol/src/broker/waits/slots/orphans.rs 'Ok(JobOutput::Nothing) => {' 'Ok(JobOutput::Nothing | JobOutput::Alive) => {'
}

slot_not_recorded() {
  caught_by 'more holders than slots' schedules system::a_frozen_holder_on_the_brokers_machine_keeps_its_slot_across_a_crash
  edit protocol/src/broker/router/restore.rs 'self.waits.restore_slot(now.instant, holder, name, &slot);' 'false;'
}

replaced_target_spared() {
  caught_by 'no outcome of' schedules system::an_asker_is_told_when_its_target_returns_from_a_cut_on_its_own_side
  edit protocol/src/broker/waits/mod.rs 'if wait_on_session.kind() == EdgeKind::Wait {' \
    'if departure == Departure::Replaced {'
}

held_slots_file_not_renewed() {
  caught_by 'the held-slots file is not renewed' router disk::the_held_slots_file_is_written_again_only_while_a_slot_is_held
  edit protocol/src/broker/waits/slots/held_file.rs 'if self.state != FileState::Missing {' 'if false {'
}
