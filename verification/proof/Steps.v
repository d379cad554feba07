(** What each change keeps true. *)
From Coq Require Import Lia.
Require Export Knots.

Lemma lookup_finds s i w : lookup s i = Some w -> In w (waits s) /\ id w = i.
Proof. now intros [Hw Hid%Nat.eqb_eq]%find_some. Qed.

Lemma store_puts s w next s' :
  store s w next = Some s' ->
  s' = State (put w (waits s)) (gone s) next /\ forall x, In x (parties w) -> ~ In x (gone s).
Proof.
  unfold store. destruct (existsb _ _) eqn:Hhere; intros [= <-]. split; [reflexivity|].
  intros x Hx Hgone%mem_In. now rewrite (existsb_false _ _ x Hhere Hx) in Hgone.
Qed.

Lemma alter_stores s w how s' :
  alter s w how = Some s' -> exists x aim, store s (Wait (id w) x aim) (next_id s) = Some s'.
Proof.
  unfold alter. destruct how, (aim_of w) as [[|y [|]]| |p|]; try discriminate; eauto.
  destruct (its_turn _ _ _); [eauto | discriminate].
Qed.

(** * No wait outlives its end *)

Record consistent (past : list change) (s : state) : Prop := {
  ids_differ : unique (waits s);
  ids_are_issued : forall w, In w (waits s) -> id w < next_id s;
  issued_have_begun : forall i, i < next_id s -> exists w, In (Begin w) past /\ id w = i;
  ended_are_closed : forall i, In (End i) past ->
    i < next_id s /\ forall w, In w (waits s) -> id w <> i;
  left_are_gone : forall x, In (Leave x) past -> In x (gone s);
  parties_are_here : forall w x, In w (waits s) -> In x (parties w) -> ~ In x (gone s);
}.

Lemma effect_is_consistent past s c s' :
  consistent past s -> effect s c = Some s' -> consistent (c :: past) s'.
Proof.
  intros [Hunique Hissued Hbegun Hended Hleft Hhere].
  assert (Hbegun' : forall i, i < next_id s -> exists w, In (Begin w) (c :: past) /\ id w = i).
  { intros i (w & Hw & Hid)%Hbegun. eauto with datatypes. }
  destruct c as [w | i how | i | x]; simpl.
  - destruct (Nat.eqb_spec (id w) (next_id s)) as [Hid|]; [|discriminate].
    intros [-> Hparties]%store_puts. split; cbn [waits gone next_id].
    + now apply unique_put.
    + intros v [<-|[Hv%Hissued _]%In_drop]; lia.
    + intros i Hi. destruct (Nat.eq_dec (id w) i); [eauto with datatypes | apply Hbegun'; lia].
    + intros i [|[Hi Hclosed]%Hended]; [discriminate|]. split; [lia|].
      intros v [<-|[Hv _]%In_drop]; [lia | auto].
    + intros x [|]; [discriminate | auto].
    + intros v x [<-|[Hv _]%In_drop]; eauto.
  - destruct (lookup s i) as [w|] eqn:Hw; [|discriminate]. apply lookup_finds in Hw as [Hw _].
    intros (y & aim & [-> Hparties]%store_puts)%alter_stores. split; cbn [waits gone next_id].
    + now apply unique_put.
    + intros v [<-|[Hv _]%In_drop]; simpl; auto.
    + assumption.
    + intros j [|[Hj Hclosed]%Hended]; [discriminate|]. split; [assumption|].
      intros v [<-|[Hv _]%In_drop]; simpl; auto.
    + intros x [|]; [discriminate | auto].
    + intros v x [<-|[Hv _]%In_drop]; eauto.
  - destruct (lookup s i) as [w|] eqn:Hw; intros [= <-]. apply lookup_finds in Hw as [Hw <-].
    split; cbn [waits gone next_id].
    + now apply unique_filter.
    + intros v [Hv _]%In_drop. auto.
    + assumption.
    + intros j [[= <-]|[Hj Hclosed]%Hended]; (split; [auto|]); intros v [Hv Hid]%In_drop; auto.
    + intros x [|]; [discriminate | auto].
    + intros v x [Hv _]%In_drop. eauto.
  - intros [= <-]. split; cbn [waits gone next_id].
    + now apply unique_filter.
    + intros v [Hv _]%filter_In. auto.
    + assumption.
    + intros j [|[Hj Hclosed]%Hended]; [discriminate|]. split; [assumption|].
      intros v [Hv _]%filter_In. auto.
    + intros y [[= <-]|]; auto with datatypes.
    + intros v y [Hv Hx]%filter_In Hy [->|Hgone]; [|now apply (Hhere v y)].
      apply mem_In in Hy. now rewrite Hy in Hx.
Qed.

Lemma admitted_is_effect s c s' : step s c = Admitted s' -> effect s c = Some s'.
Proof.
  unfold step. destruct (effect s c), (origin s c); try destruct (is_stuck _ _); congruence.
Qed.

Lemma reachable_is_consistent past s : reachable past s -> consistent past s.
Proof.
  induction 1; [|eauto using effect_is_consistent, admitted_is_effect].
  split; simpl; try easy. constructor.
Qed.

(** * Nobody gets stuck *)

(** The heart of the rule: a knot that a change makes has the change's origin in it. *)
Lemma new_knots_have_the_origin K s c s' :
  unique (waits s) -> effect s c = Some s' -> knot K (waits s') ->
  (forall x, origin s c = Some x -> K x = false) -> knot K (waits s).
Proof.
  intros Hunique Heffect Hknot Horigin. revert Heffect Hknot.
  destruct c as [w | i how | i | x]; simpl in *.
  - destruct (_ =? _); [|discriminate]. intros [-> _]%store_puts. apply put_makes_no_knot.
    destruct (aim_of w); eauto.
  - destruct (lookup s i) as [w|] eqn:Hw; [|discriminate]. apply lookup_finds in Hw as [Hw _].
    unfold alter. destruct how, (aim_of w) as [[|y [|]]| |p|] eqn:Haim; try discriminate.
    1-3: intros [-> _]%store_puts; apply put_makes_no_knot; simpl; eauto.
    destruct (its_turn _ _ _) eqn:Hturn; [|discriminate].
    intros [-> _]%store_puts. now apply grant_changes_no_knot.
  - destruct (lookup s i); intros [= <-]. apply ending_makes_no_knot.
  - intros [= <-]. apply ending_makes_no_knot.
Qed.

Lemma the_origin_is_enough past s c s' :
  consistent past s -> (forall x, can_finish (waits s) x) -> effect s c = Some s' ->
  (forall x, origin s c = Some x -> is_stuck (waits s') x = false) ->
  forall x, can_finish (waits s') x.
Proof.
  intros Hconsistent Hbefore Heffect Horigin x. pose proof (ids_differ _ _ Hconsistent) as Hunique.
  apply is_stuck_decides; [eauto using ids_differ, effect_is_consistent|].
  apply (in_no_knot _ (waits s)); auto.
  apply (new_knots_have_the_origin _ s c s'); auto using stuck_is_a_knot.
Qed.

Lemma nobody_is_stuck past s : reachable past s -> forall x, can_finish (waits s) x.
Proof.
  induction 1 as [|past s c s' Hreachable IH Hstep]; [now constructor|].
  pose proof (admitted_is_effect _ _ _ Hstep) as Heffect.
  apply (the_origin_is_enough past s c); auto using reachable_is_consistent.
  intros x Horigin. unfold step in Hstep. rewrite Heffect, Horigin in Hstep.
  now destruct (is_stuck _ _).
Qed.

Lemma unchecked_is_safe past s c s' :
  reachable past s -> effect s c = Some s' -> origin s c = None ->
  forall x, can_finish (waits s') x.
Proof.
  intros Hreachable Heffect Horigin. apply (nobody_is_stuck (c :: past)), (onward _ s); [easy|].
  unfold step. now rewrite Heffect, Horigin.
Qed.

Lemma refused_iff_stuck past s c s' :
  reachable past s -> effect s c = Some s' ->
  step s c = Refused <-> exists x, ~ can_finish (waits s') x.
Proof.
  intros Hreachable Heffect.
  assert (Hunique : unique (waits s')).
  { eauto using ids_differ, effect_is_consistent, reachable_is_consistent. }
  assert (Hadmitted : step s c = Admitted s' -> forall x, can_finish (waits s') x).
  { intros Hstep. now apply (nobody_is_stuck (c :: past)), (onward _ s). }
  unfold step in *. rewrite Heffect in *.
  destruct (origin s c) as [x|]; [destruct (is_stuck _ x) eqn:Hstuck|].
  2-3: split; [discriminate | intros [y []]; auto].
  split; [|reflexivity]. exists x. rewrite is_stuck_decides by assumption. congruence.
Qed.

Lemma only_open_waits past s w :
  reachable past s -> In w (waits s) ->
  (exists v, In (Begin v) past /\ id v = id w) /\ ~ In (End (id w)) past /\
  forall x, In x (parties w) -> ~ In (Leave x) past.
Proof.
  intros [_ Hissued Hbegun Hended Hleft Hhere]%reachable_is_consistent Hw. repeat split.
  - auto.
  - intros [_ Hclosed]%Hended. now apply (Hclosed w).
  - intros x Hx Hgone%Hleft. now apply (Hhere w x).
Qed.
