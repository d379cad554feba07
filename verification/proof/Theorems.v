(** What is proved, for any number of sessions, waits and pools. *)
Require Import Steps.

Theorem refused_iff_someone_cannot_finish : forall past s c s',
  reachable past s -> effect s c = Some s' ->
  step s c = Refused <-> exists x, ~ can_finish (waits s') x.
Proof. exact refused_iff_stuck. Qed.

Theorem no_other_change_leaves_anyone_stuck : forall past s c s',
  reachable past s -> effect s c = Some s' -> origin s c = None ->
  forall x, can_finish (waits s') x.
Proof. exact unchecked_is_safe. Qed.

Theorem everyone_can_finish : forall past s, reachable past s -> forall x, can_finish (waits s) x.
Proof. exact nobody_is_stuck. Qed.

(** Whatever the rule takes for an edge has begun, has not ended, and names nobody who has left. *)
Theorem every_edge_is_an_open_wait : forall past s w,
  reachable past s -> In w (waits s) ->
  (exists v, In (Begin v) past /\ id v = id w) /\ ~ In (End (id w)) past /\
  forall x, In x (parties w) -> ~ In (Leave x) past.
Proof. exact only_open_waits. Qed.
