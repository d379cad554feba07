# shellcheck shell=bash

stock_asker_not_woken() {
  caught_by 'clients heard the wrong outcomes' schedules broker::long_schedules_of_asks
  edit protocol/src/broker/asks/mod.rs 'self.notices.notice(now.unix_ms, other, &key.id)?' 'return None'
}

scopes_ignored() {
  caught_by 'a frame crossed scopes' schedules broker::traffic_of_every_kind
  edit protocol/src/broker/registration.rs 'frame.scope_id.unwrap_or_default()' '""'
}

resend_delivered_twice() {
  caught_by 'delivered twice' schedules broker::traffic_of_every_kind
  edit protocol/src/broker/history.rs 'verdict => Some(verdict.clone()),' \
    'Ok(sent) if sent.delivery == crate::frame::Delivery::SocketDelivered => None,
    verdict => Some(verdict.clone()),'
}

mail_lost() {
  caught_by 'was accepted, and lost' schedules broker::traffic_of_every_kind
  edit protocol/src/broker/mailer.rs 'self.collect(cx, owner, Vec::new());' \
    'cx.disk.start(Job::Remove { path: mail::path(number) }); self.collect(cx, owner, Vec::new());'
}

names_leaked() {
  caught_by 'something remains' schedules broker::traffic_of_every_kind
  edit protocol/src/broker/roster.rs 'self.scopes.remove(&who.scope);' ''
}

# Unless a client without a mailbox is refused mail, or its senders are told.
one_shot_gets_mail() {
  caught_by 'accepted, and lost' schedules system::long_schedules
  edit protocol/src/broker/messages.rs 'owner.one_shot && (durable || to.is_none())' 'false'
  edit protocol/src/broker/messages.rs 'has_no_mailbox && to.is_none()' 'has_no_mailbox && false'
  edit protocol/src/broker/mailer.rs 'is_some_and(|who| who.one_shot);' 'is_none();'
}

mail_saved_as_a_hint() {
  caught_by 'accepted, and lost' schedules system::long_schedules
  edit protocol/src/broker/mailer.rs 'Job::SaveMail { name, contents }' \
    'Job::WriteHint { path: format!("mail/{name}"), contents }'
}

sender_not_told() {
  caught_by 'accepted, and lost' schedules system::long_schedules
  edit protocol/src/broker/mailer.rs 'self.losses.add(cx, mail, loss);' ''
}

granted_before_the_marker() {
  caught_by 'more holders than slots' schedules system::a_slot_is_not_granted_twice_across_a_crash
  edit protocol/src/broker/marker.rs '(self.file == MarkerState::Present)' '(self.file != MarkerState::Absent)'
}

no_time_to_reclaim() {
  caught_by 'more holders than slots' schedules system::a_slot_is_not_granted_twice_across_a_crash
  edit protocol/src/broker/router.rs 'self.asks.await_reclaims(now.instant);' 'let _ = now;'
}

broker_ignores_tasks() {
  caught_by 'a false refusal' schedules system::long_schedules_with_tasks
  edit protocol/src/broker/tasks.rs '.map(|task| task.actor)' '.map(|_| session)'
}

slot_not_kept() {
  caught_by 'more holders than slots\|has no cause' schedules system::long_schedules_with_pools
  edit protocol/src/broker/asks/mod.rs 'self.keep_slot(now.instant, claim),' 'self.cancel(now.instant, claim),'
}

lease_not_watched() {
  caught_by 'more holders than slots' schedules system::a_slot_is_not_granted_twice_after_a_cut_that_its_holder_does_not_see
  edit protocol/src/broker/kept.rs 'Ok(Done::Nothing) => {' 'Ok(Done::Nothing | Done::Alive) => {'
}

slot_not_recorded() {
  caught_by 'more holders than slots' schedules system::a_frozen_holder_on_the_brokers_machine_keeps_its_slot_across_a_crash
  edit protocol/src/broker/router.rs 'self.asks.restore_slot(now.instant, holder, name, &slot);' 'false;'
}

replaced_target_spared() {
  caught_by 'no outcome of' schedules system::an_asker_is_told_when_its_target_returns_from_a_cut_on_its_own_side
  edit protocol/src/broker/asks/mod.rs 'if wait.kind() == EdgeKind::Wait {
                return how' 'if how == Leaving::Replaced {
                return how'
}

marker_not_renewed() {
  caught_by 'the marker is not renewed' router disk::the_marker_is_written_again_only_while_a_slot_is_held
  edit protocol/src/broker/marker.rs 'if self.file != MarkerState::Absent {' 'if false {'
}
