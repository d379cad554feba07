(** The methods of the shipped [Ledger], each as a list of changes. Clocks, tasks and who may do
    what only choose the changes, so the theorems hold whatever is written here. *)
Require Export Rule.

Inductive command :=
| BeginTask (task parent : session) (awaited : bool)
| DetachTask (task : session)
| Disconnect (x : session) (spare : bool)
| Depart (x : session)
| Ask (from to : session) (timeout : nat)
| AskReleased (from to : session) (timeout : nat)
| Declare (from to : session)
| DeclareAny (from : session) (among : list session)
| Reply (x : session) (ask : nat)
| ReplyAndAsk (x : session) (ask timeout : nat)
| Cancel (x : session) (i : nat)
| ReleaseAsk (x : session) (ask : nat)
| BlockAsk (x : session) (ask : nat)
| Attach (x : session) (ask any : nat)
| BlockAny (x : session) (first second : nat)
| Acquire (x : session) (p : pool) (timeout : option nat)
| Reclaim (x : session) (p : pool)
| HandOverClaim (claim : nat) (to : session)
| PauseGrants (until : nat)
| HandleTimeout.

Inductive verdict :=
| Done | Deadlock | UnknownSession | NotOpen | WrongSession | NotAnAsk | NoSlot | NotPaused.

(** What the ledger knows and the rule has no use for. *)
Inductive kind := IsAsk | IsDeclared | IsAny | IsClaim.
Record note := Note { about : nat; kind_of : kind; due : option nat; attached : list nat }.
Record books := Books {
  notes : list note; (* One for each open wait, oldest first. *)
  tasks : list (session * session);
  paused_until : option nat;
}.
Record ledger := Ledger { graph : state; books_of : books }.
Definition new_ledger : ledger := Ledger (State [] [] 0) (Books [] [] None).

Notation "'let?' x := a 'in' b" := (match a with inl refusal => inl refusal | inr x => b end)
  (at level 200, x pattern).
Definition require (ok : bool) (refusal : verdict) : verdict + unit :=
  if ok then inr tt else inl refusal.
Definition has_come now (time : option nat) : bool :=
  match time with Some t => t <=? now | None => false end.
Definition is_any n : bool := match kind_of n with IsAny => true | _ => false end.
Definition is_held w : bool := match aim_of w with Holds _ => true | _ => false end.

Section Plans.
  Context (now : nat) (s : state) (b : books).

  Definition known xs : verdict + unit :=
    require (forallb (fun x => negb (mem x (gone s))) xs) UnknownSession.
  Definition session_of x : session :=
    match find (fun '(task, _) => task =? x) (tasks b) with
    | Some (_, owner) => if mem x (gone s) then x else owner
    | None => x
    end.
  Definition tasks_of x : list session := map fst (filter (fun '(_, owner) => owner =? x) (tasks b)).
  Definition is_paused : bool := if paused_until b then true else false.
  Definition has_free_slot p : bool := count (holds p) (waits s) <? slots p.
  Definition target w : session := last (parties w) 0.

  Definition open i : verdict + wait * note :=
    match lookup s i, find (fun n => about n =? i) (notes b) with
    | Some w, Some n => inr (w, n)
    | _, _ => inl NotOpen
    end.
  Definition open_ask i (may : wait -> bool) : verdict + wait :=
    let? (w, n) := open i in
    match kind_of n with
    | IsAsk => if may w then inr w else inl WrongSession
    | IsDeclared => inl (if may w then NotAnAsk else WrongSession)
    | IsAny | IsClaim => inl NotOpen
    end.
  Definition ask_from x i := open_ask i (fun w => waiter w =? x).
  Definition ask_to x i := open_ask i (fun w => mem (target w) [x; session_of x]).

  (** Ends these waits, and each wait for any to which one of them is attached. *)
  Definition ends ids : list change :=
    let is_tied n := existsb (fun ask => mem ask ids) (attached n) in
    map End (ids ++ map about (filter is_tied (notes b))).
  Definition ends_where (f : wait -> note -> bool) : list change :=
    let matches n := match lookup s (about n) with Some w => f w n | None => false end in
    ends (map about (filter matches (notes b))).
  Definition disconnects x spare : list change :=
    let is_affected w n :=
      (waiter w =? x) || existsb (fun y => mem y (parties w)) (tasks_of x)
      || mem x (parties w) && (is_any n || negb spare) in
    ends_where is_affected ++ map Leave (tasks_of x).

  Definition plan : Type := verdict + list change * books.
  Definition only changes : plan := inr (changes, b).
  Definition begins x aim kind timeout asks : plan :=
    let w := Wait (next_id s) x aim in
    let n := Note (id w) kind (option_map (Nat.add now) timeout) asks in
    let? _ := known (parties w) in
    inr ([Begin w], Books (notes b ++ [n]) (tasks b) (paused_until b)).

  Definition plan_of c : plan :=
    match c with
    | BeginTask task parent awaited =>
        let? _ := known [parent] in
        let? (changes, b') :=
          if awaited then begins parent (AnyOf [task]) IsDeclared None [] else only [] in
        inr (changes, Books (notes b') ((task, session_of parent) :: tasks b) (paused_until b))
    | DetachTask task =>
        if session_of task =? task then only []
        else only (ends_where (fun w n => negb (is_any n) && mem task (tl (parties w))))
    | Disconnect x spare => only (disconnects x spare)
    | Depart x => only (disconnects x false ++ [Leave x])
    | Ask from to timeout => begins from (AnyOf [to]) IsAsk (Some timeout) []
    | AskReleased from to timeout => begins from (Released to) IsAsk (Some timeout) []
    | Declare from to => begins from (AnyOf [to]) IsDeclared None []
    | DeclareAny from among => begins from (AnyOf among) IsAny None []
    | Reply x ask => let? _ := ask_to x ask in only (ends [ask])
    | ReplyAndAsk x ask timeout =>
        let? w := ask_to x ask in
        let? (changes, b') := begins x (AnyOf [session_of (waiter w)]) IsAsk (Some timeout) [] in
        inr (ends [ask] ++ changes, b')
    | Cancel x i =>
        let? (w, _) := open i in
        let? _ := require (waiter w =? x) WrongSession in only (ends [i])
    | ReleaseAsk x ask => let? _ := ask_from x ask in only [Alter ask Release]
    | BlockAsk x ask => let? _ := ask_from x ask in only [Alter ask Block]
    | Attach x ask any =>
        let? _ := ask_from x ask in
        let? (w, n) := open any in
        let? _ := require (is_any n) NotOpen in
        let? _ := require (waiter w =? x) WrongSession in
        let tie m := if about m =? any then Note any IsAny None (ask :: attached m) else m in
        inr ([], Books (map tie (notes b)) (tasks b) (paused_until b))
    | BlockAny x first second =>
        let? v := ask_from x first in
        let? w := ask_from x second in
        begins x (AnyOf [target v; target w]) IsAny None [first; second]
    | Acquire x p timeout =>
        let? _ := known [x] in
        if has_free_slot p && negb is_paused then begins x (Holds p) IsClaim None []
        else if timeout then begins x (Queued p) IsClaim timeout [] else inl NoSlot
    | Reclaim x p =>
        let? _ := known [x] in
        let? _ := require is_paused NotPaused in
        let? _ := require (has_free_slot p) NoSlot in begins x (Holds p) IsClaim None []
    | HandOverClaim claim to =>
        let? _ := known [to] in
        let? (w, _) := open claim in
        let? _ := require (is_held w) NotOpen in only [Alter claim (HandOver to)]
    | PauseGrants until => inr ([], Books (notes b) (tasks b) (Some until))
    | HandleTimeout => only []
    end.

  Definition expiry : list change * books :=
    let paused := if has_come now (paused_until b) then None else paused_until b in
    let changes := ends_where (fun w n => has_come now (due n) && negb (is_held w)) in
    (changes, Books (notes b) (tasks b) paused).
End Plans.

(** Makes all of the changes that apply, or none if the rule refuses one. *)
Fixpoint run s changes : option state :=
  match changes with
  | [] => Some s
  | c :: rest =>
      match step s c with Admitted s' => run s' rest | Invalid => run s rest | Refused => None end
  end.

(** Carries out a plan, and then gives each free slot to the first in its queue. *)
Definition carry_out l '((changes, b) : list change * books) : verdict * ledger :=
  let grants := if is_paused b then [] else map (fun n => Alter (about n) Grant) (notes b) in
  match run (graph l) (changes ++ grants) with
  | Some s =>
      let still_open := filter (fun n => if lookup s (about n) then true else false) (notes b) in
      (Done, Ledger s (Books still_open (tasks b) (paused_until b)))
  | None => (Deadlock, l)
  end.

Definition execute now l c : verdict * ledger :=
  let l := snd (carry_out l (expiry now (graph l) (books_of l))) in
  match plan_of now (graph l) (books_of l) c with
  | inl refusal => (refusal, l)
  | inr plan => carry_out l plan
  end.

Definition is_reachable s : Prop := exists past, reachable past s.

Lemma run_stays_reachable changes :
  forall s s', is_reachable s -> run s changes = Some s' -> is_reachable s'.
Proof.
  induction changes as [|c rest IH]; simpl; intros s s' Hs; [congruence|].
  destruct (step s c) as [next| |] eqn:Hstep; [|discriminate | now apply IH].
  apply IH. destruct Hs as [past Hs]. exists (c :: past). now apply (onward _ s).
Qed.

Lemma plans_stay_reachable l plan :
  is_reachable (graph l) -> is_reachable (graph (snd (carry_out l plan))).
Proof.
  intros Hl. destruct plan. simpl. destruct (run _ _) eqn:Hrun; [|exact Hl].
  exact (run_stays_reachable _ _ _ Hl Hrun).
Qed.

Theorem commands_stay_reachable now l c :
  is_reachable (graph l) -> is_reachable (graph (snd (execute now l c))).
Proof.
  intros Hl. unfold execute. destruct (plan_of _ _ _ _); repeat apply plans_stay_reachable; exact Hl.
Qed.
