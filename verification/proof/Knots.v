(** A knot is a set of sessions of which each has a wait that only the set can satisfy. This file
    shows that a session can finish exactly if it is in no knot, and that [is_stuck] decides that. *)
From Coq Require Import Lia.
Require Export Rule.

Definition knot (K : session -> bool) ws : Prop := forall x, K x = true -> has_unmet K ws x = true.
Definition unique ws : Prop := NoDup (map id ws).
Definition granted w p : wait := Wait (id w) (waiter w) (Holds p).

(** * Lists *)

Lemma mem_In x xs : mem x xs = true <-> In x xs.
Proof.
  unfold mem. rewrite existsb_exists. split.
  - intros (y & Hy & ->%Nat.eqb_eq). exact Hy.
  - exists x. auto using Nat.eqb_refl.
Qed.

Lemma existsb_false {A} (f : A -> bool) xs x : existsb f xs = false -> In x xs -> f x = false.
Proof.
  intros Hnone Hx. destruct (f x) eqn:Hf; [|reflexivity].
  rewrite <- Hnone. symmetry. apply existsb_exists. eauto.
Qed.

Lemma filter_no_longer {A} (f : A -> bool) xs : length (filter f xs) <= length xs.
Proof. induction xs as [|x xs IH]; simpl; [|destruct (f x); simpl]; lia. Qed.

Lemma filter_shorter {A} (f : A -> bool) xs x :
  In x xs -> f x = false -> length (filter f xs) < length xs.
Proof.
  induction xs as [|y xs IH]; simpl; [easy|]. intros [->|Hx] Hf.
  - rewrite Hf. pose proof (filter_no_longer f xs). lia.
  - specialize (IH Hx Hf). destruct (f y); simpl; lia.
Qed.

Lemma count_cons f w ws : count f (w :: ws) = (if f w then 1 else 0) + count f ws.
Proof. unfold count. simpl. now destruct (f w). Qed.

Lemma count_le f g ws :
  (forall w, In w ws -> f w = true -> g w = true) -> count f ws <= count g ws.
Proof.
  induction ws as [|w ws IH]; intros H; [reflexivity|]. rewrite !count_cons.
  assert (count f ws <= count g ws) by auto with datatypes.
  destruct (f w) eqn:Hf; [rewrite (H w) by auto with datatypes|]; lia.
Qed.

Lemma count_filter f g ws : count f (filter g ws) = count (fun w => g w && f w) ws.
Proof.
  induction ws as [|w ws IH]; [reflexivity|]. rewrite count_cons, <- IH. simpl.
  destruct (g w); [apply count_cons | reflexivity].
Qed.

Lemma count_filter_le f g ws : count f (filter g ws) <= count f ws.
Proof. rewrite count_filter. apply count_le. now intros w _ [_ H]%andb_prop. Qed.

Lemma In_drop i ws w : In w (drop i ws) <-> In w ws /\ id w <> i.
Proof. unfold drop. now rewrite filter_In, negb_true_iff, Nat.eqb_neq. Qed.

Lemma unique_filter f ws : unique ws -> unique (filter f ws).
Proof.
  unfold unique. induction ws as [|w ws IH]; simpl; [easy|]. intros [Hnew Hrest]%NoDup_cons_iff.
  destruct (f w); [|auto]. constructor; [|auto].
  intros (v & Hid & [Hv _]%filter_In)%in_map_iff. apply Hnew, in_map_iff. eauto.
Qed.

Lemma unique_put w ws : unique ws -> unique (put w ws).
Proof.
  intros H. constructor; [|now apply unique_filter].
  now intros (v & Hid & [_ Hv]%In_drop)%in_map_iff.
Qed.

Lemma unique_id ws v w : unique ws -> In v ws -> In w ws -> id v = id w -> v = w.
Proof.
  unfold unique. induction ws as [|u ws IH]; simpl; [easy|].
  intros [Hnew Hrest]%NoDup_cons_iff [<-|Hv] [<-|Hw] Hid; auto; destruct Hnew.
  - rewrite Hid. now apply in_map.
  - rewrite <- Hid. now apply in_map.
Qed.

Lemma count_drop f w ws : unique ws -> In w ws -> count f ws = count f (w :: drop (id w) ws).
Proof.
  unfold unique. induction ws as [|u ws IH]; simpl; [easy|].
  intros [Hnew Hrest]%NoDup_cons_iff [->|Hw].
  - rewrite Nat.eqb_refl, !count_cons. f_equal. apply Nat.le_antisymm; [|apply count_filter_le].
    simpl. unfold drop. rewrite count_filter. apply count_le. intros v Hv ->.
    destruct (Nat.eqb_spec (id v) (id w)) as [Hid|]; [|reflexivity].
    destruct Hnew. rewrite <- Hid. now apply in_map.
  - destruct (Nat.eqb_spec (id u) (id w)) as [Hid|].
    + destruct Hnew. rewrite Hid. now apply in_map.
    + simpl. rewrite count_cons, IH, !count_cons by assumption. lia.
Qed.

Lemma same_eq p q : same p q = true <-> p = q.
Proof.
  unfold same. rewrite andb_true_iff, !Nat.eqb_eq. destruct p, q. simpl.
  split; [intros [-> ->] | intros [= -> ->]]; auto.
Qed.

(** * What keeps a knot, and what makes none *)

Lemma has_unmet_iff K ws x :
  has_unmet K ws x = true <-> exists w, In w ws /\ waiter w = x /\ unmet K ws w = true.
Proof.
  unfold has_unmet. rewrite existsb_exists.
  split; intros (w & Hw & H); exists w; rewrite andb_true_iff, Nat.eqb_eq in *; auto.
Qed.

Lemma blocked_iff ws x :
  blocked ws x = true <-> exists w, In w ws /\ waiter w = x /\ blocks w = true.
Proof.
  unfold blocked. rewrite existsb_exists.
  split; intros (w & Hw & H); exists w; rewrite andb_true_iff, Nat.eqb_eq in *; auto.
Qed.

Lemma knot_is_blocked K ws x : knot K ws -> blocked ws x = false -> K x = false.
Proof.
  intros Hknot Hfree. destruct (K x) eqn:Hx; [|reflexivity].
  apply Hknot, has_unmet_iff in Hx as (w & Hw & Hwaiter & Hunmet).
  rewrite <- Hfree. symmetry. apply blocked_iff. exists w. repeat split; try assumption.
  unfold unmet, blocks in *. now destruct (aim_of w).
Qed.

(** A knot carries over to other waits if these keep its unmet waits, with no fewer claims ahead. *)
Lemma knot_carries_over K ws ws' :
  knot K ws ->
  (forall w, In w ws -> K (waiter w) = true -> unmet K ws w = true -> In w ws' /\
    forall p, aim_of w = Queued p ->
      let in_the_way v := ahead p w v && K (waiter v) in
      count in_the_way ws <= count in_the_way ws') ->
  knot K ws'.
Proof.
  intros Hknot Hkeeps x Hx. pose proof (Hknot x Hx) as (w & Hw & <- & Hunmet)%has_unmet_iff.
  destruct (Hkeeps w Hw Hx Hunmet) as [Hw' Hcount].
  apply has_unmet_iff. exists w. repeat split; [assumption|].
  unfold unmet in *. destruct (aim_of w) as [| |p|]; try assumption.
  rewrite Nat.leb_le in *. specialize (Hcount p eq_refl). simpl in Hcount. lia.
Qed.

Lemma ending_makes_no_knot K f ws : knot K (filter f ws) -> knot K ws.
Proof.
  intros H. apply (knot_carries_over _ _ _ H). intros w [Hw _]%filter_In _ _.
  split; [assumption|]. intros p _. apply count_filter_le.
Qed.

(** A new wait can be part only of a knot that has its waiter, and a released ask of none. *)
Lemma put_makes_no_knot K w ws :
  K (waiter w) = false \/ (exists y, aim_of w = Released y) -> knot K (put w ws) -> knot K ws.
Proof.
  intros Hharmless H. apply (ending_makes_no_knot _ (fun v => negb (id v =? id w))).
  apply (knot_carries_over _ _ _ H). intros v Hv HK Hunmet. split.
  - destruct Hv as [<-|]; [|assumption]. unfold unmet in Hunmet.
    destruct Hharmless as [|[y Hy]]; [congruence | now rewrite Hy in Hunmet].
  - intros p _. unfold put. cbv zeta. rewrite count_cons. destruct Hharmless as [->|[y Hy]].
    + now rewrite andb_false_r.
    + unfold ahead at 1, holds at 1, queued at 1. now rewrite Hy.
Qed.

Lemma finishing_keeps_a_knot K ws y : knot K ws -> blocked ws y = false -> knot K (without y ws).
Proof.
  intros H Hy. apply (knot_is_blocked _ _ _ H) in Hy.
  assert (Hstays : forall w, (forall x, In x (parties w) -> K x = true) ->
    negb (mem y (parties w)) = true).
  { intros w Hall. destruct (mem y (parties w)) eqn:Hin; [|reflexivity].
    apply mem_In, Hall in Hin. congruence. }
  apply (knot_carries_over _ _ _ H). intros w Hw HK Hunmet. split.
  - apply filter_In. split; [assumption|]. apply Hstays. intros x [<-|Hx]; [assumption|].
    unfold unmet in Hunmet. destruct (aim_of w); try easy.
    now apply (proj1 (forallb_forall K others)).
  - intros p _. unfold without. cbv zeta. rewrite count_filter. apply count_le. intros v _ Hv.
    rewrite Hv, andb_true_r. apply andb_prop in Hv as [Hahead HKv].
    apply Hstays. intros x [<-|Hx]; [assumption|].
    unfold ahead, holds, queued in Hahead. now destruct (aim_of v).
Qed.

Section Grant.
  Context (K : session -> bool) (ws : list wait) (w : wait) (p : pool).
  Context (Hunique : unique ws) (Hw : In w ws) (Haim : aim_of w = Queued p).
  Context (Hturn : its_turn ws w p = true).

  Lemma turn_is_first v : In v ws -> queued p v && (id v <? id w) = false.
  Proof.
    apply andb_prop in Hturn as [_ Hfirst%negb_true_iff]. apply (existsb_false _ _ v Hfirst).
  Qed.

  Lemma turn_is_met : unmet K ws w = false.
  Proof.
    unfold unmet. rewrite Haim. apply Nat.leb_gt.
    apply Nat.le_lt_trans with (count (holds p) ws).
    - apply count_le. intros v Hv [Hahead _]%andb_prop. unfold ahead in Hahead.
      now rewrite turn_is_first, orb_false_r in Hahead.
    - now apply andb_prop in Hturn as [Hfree%Nat.ltb_lt _].
  Qed.

  (** The claim was ahead of the rest of its queue already. *)
  Lemma grant_keeps_the_order v q :
    In v ws -> id v <> id w -> aim_of v = Queued q ->
    let in_the_way u := ahead q v u && K (waiter u) in
    count in_the_way (put (granted w p) ws) = count in_the_way ws.
  Proof.
    intros Hv Hother Hq. cbv zeta. rewrite (count_drop _ w ws) by assumption.
    unfold put. rewrite !count_cons. f_equal.
    replace (ahead q v (granted w p)) with (ahead q v w); [reflexivity|].
    unfold ahead, holds, queued. simpl. rewrite Haim.
    destruct (same q p) eqn:Hsame; [|reflexivity].
    pose proof (turn_is_first v Hv) as Hfirst. unfold queued in Hfirst. rewrite Hq in Hfirst.
    apply same_eq in Hsame as ->. rewrite (proj2 (same_eq p p)) in Hfirst by reflexivity.
    apply Nat.ltb_ge in Hfirst. apply Nat.ltb_lt. lia.
  Qed.

  Lemma grant_changes_no_knot : knot K (put (granted w p) ws) <-> knot K ws.
  Proof.
    split; intros H; apply (knot_carries_over _ _ _ H); intros v Hv _ Hunmet.
    - destruct Hv as [<-|[Hv Hother]%In_drop]; [discriminate|]. split; [assumption|].
      intros q Hq. apply Nat.eq_le_incl. now apply grant_keeps_the_order.
    - assert (Hother : id v <> id w).
      { intros Hid. rewrite (unique_id ws v w), turn_is_met in Hunmet; easy. }
      split; [right; now apply In_drop|].
      intros q Hq. apply Nat.eq_le_incl. symmetry. now apply grant_keeps_the_order.
  Qed.
End Grant.

Lemma move_keeps_unique ws ws' : move ws ws' -> unique ws -> unique ws'.
Proof. intros []; [apply unique_filter | apply unique_put]. Qed.

Lemma move_changes_no_knot K ws ws' : unique ws -> move ws ws' -> knot K ws' <-> knot K ws.
Proof.
  intros Hunique [x Hx | w p Hw Haim Hturn].
  - split; [apply ending_makes_no_knot | auto using finishing_keeps_a_knot].
  - now apply grant_changes_no_knot.
Qed.

(** * A session can finish exactly if it is in no knot *)

Lemma in_no_knot K ws x : can_finish ws x -> unique ws -> knot K ws -> K x = false.
Proof.
  induction 1 as [ws x Hfree | ws x ws' Hmove _ IH]; intros Hunique Hknot.
  - now apply (knot_is_blocked K ws).
  - apply IH; [now apply (move_keeps_unique ws) | now apply (move_changes_no_knot K ws)].
Qed.

(** Each move that does something lowers this. *)
Definition work ws : nat := length ws + count blocks ws.

Lemma finishing_is_progress ws w y : In w ws -> In y (parties w) -> work (without y ws) < work ws.
Proof.
  intros Hw Hy%mem_In. apply Nat.add_lt_le_mono; [|apply count_filter_le].
  apply (filter_shorter _ _ w Hw). now rewrite Hy.
Qed.

Lemma taking_is_progress ws w p :
  unique ws -> In w ws -> aim_of w = Queued p -> work (put (granted w p) ws) < work ws.
Proof.
  intros Hunique Hw Haim. apply Nat.add_le_lt_mono.
  - apply (filter_shorter _ _ w Hw). now rewrite Nat.eqb_refl.
  - rewrite (count_drop _ w ws) by assumption. unfold put. rewrite !count_cons.
    unfold blocks at 3. rewrite Haim. simpl. lia.
Qed.

Definition can_take ws w : bool := match aim_of w with Queued p => its_turn ws w p | _ => false end.

Lemma idle_queue_is_full ws w p :
  existsb (can_take ws) ws = false -> In w ws -> aim_of w = Queued p ->
  slots p <= count (holds p) ws.
Proof.
  intros Hidle. induction w as [w IH] using (induction_ltof1 _ id). intros Hw Haim.
  pose proof (existsb_false _ _ w Hidle Hw) as Hwaits. unfold can_take in Hwaits.
  rewrite Haim in Hwaits. apply andb_false_iff in Hwaits as [Hfull%Nat.ltb_ge | Holder]; [easy|].
  apply negb_false_iff, existsb_exists in Holder as (v & Hv & [Hq Hlt%Nat.ltb_lt]%andb_prop).
  apply (IH v Hlt Hv). unfold queued in Hq. destruct (aim_of v); try discriminate.
  now apply same_eq in Hq as ->.
Qed.

Lemma progress_or_knot ws :
  unique ws -> (exists ws', move ws ws' /\ work ws' < work ws) \/ knot (blocked ws) ws.
Proof.
  intros Hunique.
  destruct (existsb (fun y => negb (blocked ws y)) (flat_map parties ws)) eqn:Hfree.
  { apply existsb_exists in Hfree as (y & (w & Hw & Hy)%in_flat_map & Hfree%negb_true_iff).
    left. eauto using finish, finishing_is_progress. }
  destruct (existsb (can_take ws) ws) eqn:Htake.
  { apply existsb_exists in Htake as (w & Hw & Hturn). unfold can_take in Hturn.
    destruct (aim_of w) as [| |p|] eqn:Haim; try discriminate.
    left. exists (put (granted w p) ws). split; [now apply take | now apply taking_is_progress]. }
  assert (Hall : forall w y, In w ws -> In y (parties w) -> blocked ws y = true).
  { intros w y Hw Hy. apply negb_false_iff, (existsb_false _ _ y Hfree), in_flat_map. eauto. }
  right. intros x (w & Hw & Hwaiter & Hblocks)%blocked_iff.
  apply has_unmet_iff. exists w. repeat split; try assumption.
  unfold unmet, blocks in *. destruct (aim_of w) as [ys| |p|] eqn:Haim; try discriminate.
  - apply forallb_forall. intros y Hy. apply (Hall w); [assumption|]. right. now rewrite Haim.
  - apply Nat.leb_le. rewrite (idle_queue_is_full ws w p) by assumption.
    apply count_le. intros v Hv Hholds. unfold ahead. rewrite Hholds. apply (Hall v _ Hv). now left.
Qed.

Lemma outside_knots ws x : unique ws -> (forall K, knot K ws -> K x = false) -> can_finish ws x.
Proof.
  induction ws as [ws IH] using (induction_ltof1 _ work). intros Hunique Houtside.
  destruct (progress_or_knot ws Hunique) as [(ws' & Hmove & Hless) | Hknot].
  - apply (later _ _ ws' Hmove), IH; [exact Hless | now apply (move_keeps_unique ws) |].
    intros K Hknot. now apply Houtside, (move_changes_no_knot K ws ws').
  - now apply at_once, Houtside.
Qed.

(** * Reduction finds the largest knot *)

Lemma reduce_gives_a_knot ws rounds :
  forall xs, length xs <= rounds -> knot (fun x => mem x (reduce rounds ws xs)) ws.
Proof.
  induction rounds as [|rounds IH]; intros xs Hlength; simpl.
  - destruct xs; [discriminate | simpl in Hlength; lia].
  - set (f := has_unmet (fun y => mem y xs) ws). pose proof (filter_no_longer f xs).
    destruct (Nat.eqb_spec (length (filter f xs)) (length xs)); [|apply IH; lia].
    intros x Hx%mem_In. fold f. destruct (f x) eqn:Hf; [reflexivity|].
    pose proof (filter_shorter f xs x Hx Hf). lia.
Qed.

Lemma unmet_grows (K L : session -> bool) ws w :
  (forall x, K x = true -> L x = true) -> unmet K ws w = true -> unmet L ws w = true.
Proof.
  intros Hsubset. unfold unmet. destruct (aim_of w); try easy.
  - rewrite !forallb_forall. auto.
  - rewrite !Nat.leb_le. intros ->. apply count_le. intros v _ [-> HK]%andb_prop. now apply Hsubset.
Qed.

Lemma reduce_keeps_knots K ws rounds : knot K ws ->
  forall xs, (forall x, K x = true -> In x xs) -> forall x, K x = true -> In x (reduce rounds ws xs).
Proof.
  intros Hknot. induction rounds as [|rounds IH]; intros xs Hsubset; simpl; [assumption|].
  destruct (_ =? _); [assumption|]. apply IH. intros x Hx. apply filter_In. split; [auto|].
  apply Hknot, has_unmet_iff in Hx as (w & Hw & Hwaiter & Hunmet).
  apply has_unmet_iff. exists w. repeat split; try assumption.
  apply (unmet_grows K); [|assumption]. intros y Hy. now apply mem_In, Hsubset.
Qed.

Lemma stuck_is_a_knot ws : knot (is_stuck ws) ws.
Proof. now apply reduce_gives_a_knot. Qed.

Lemma knots_are_stuck K ws x : knot K ws -> K x = true -> is_stuck ws x = true.
Proof.
  intros Hknot Hx. apply mem_In, (reduce_keeps_knots K); try assumption.
  intros y (w & Hw & <- & _)%Hknot%has_unmet_iff. now apply nodup_In, in_map.
Qed.

Theorem is_stuck_decides ws x : unique ws -> can_finish ws x <-> is_stuck ws x = false.
Proof.
  intros Hunique. split.
  - intros H. apply (in_no_knot _ ws); auto using stuck_is_a_knot.
  - intros Hnot. apply outside_knots; [assumption|]. intros K Hknot.
    destruct (K x) eqn:Hx; [|reflexivity]. now rewrite (knots_are_stuck K) in Hnot.
Qed.
