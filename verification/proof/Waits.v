(** What waits there are, what it means that a session can finish, and how the waits change. *)
From Coq Require Export Arith Bool List.
Export ListNotations.

Notation session := nat (only parsing).
Record pool := Pool { name : nat; slots : nat }.
Inductive aim :=
| AnyOf (others : list session) (* With one other, this is an ask or a declared wait. *)
| Released (other : session)    (* An ask that does not block its asker. *)
| Queued (p : pool)             (* A queue is in the order of its ids. *)
| Holds (p : pool).
Record wait := Wait { id : nat; waiter : session; aim_of : aim }.

Definition mem (x : nat) (xs : list nat) : bool := existsb (Nat.eqb x) xs.
Definition count (f : wait -> bool) (ws : list wait) : nat := length (filter f ws).
Definition same (p q : pool) : bool := (name p =? name q) && (slots p =? slots q).
Definition holds p w : bool := match aim_of w with Holds q => same p q | _ => false end.
Definition queued p w : bool := match aim_of w with Queued q => same p q | _ => false end.
Definition blocks w : bool := match aim_of w with AnyOf _ | Queued _ => true | _ => false end.
Definition parties w : list session :=
  waiter w :: match aim_of w with AnyOf ys => ys | Released y => [y] | _ => [] end.

Definition blocked ws x : bool := existsb (fun w => (waiter w =? x) && blocks w) ws.
Definition its_turn ws w p : bool :=
  (count (holds p) ws <? slots p) && negb (existsb (fun v => queued p v && (id v <? id w)) ws).
Definition without x ws : list wait := filter (fun w => negb (mem x (parties w))) ws.
Definition drop i ws : list wait := filter (fun w => negb (id w =? i)) ws.
Definition put w ws : list wait := w :: drop (id w) ws.

(** A session that is not blocked may finish, which ends the waits for it and frees its slots.
    The first in a queue may take a free slot. Nothing else helps: no timeout, and no cancel. *)
Inductive move (ws : list wait) : list wait -> Prop :=
| finish x : blocked ws x = false -> move ws (without x ws)
| take w p : In w ws -> aim_of w = Queued p -> its_turn ws w p = true ->
    move ws (put (Wait (id w) (waiter w) (Holds p)) ws).
Inductive can_finish (ws : list wait) (x : session) : Prop :=
| at_once : blocked ws x = false -> can_finish ws x
| later ws' : move ws ws' -> can_finish ws' x -> can_finish ws x.

Record state := State { waits : list wait; gone : list session; next_id : nat }.
Inductive alteration := Block | HandOver (to : session) | Release | Grant.
Inductive change :=
| Begin (w : wait) | Alter (i : nat) (how : alteration) | End (i : nat) | Leave (x : session).

Definition lookup s i : option wait := find (fun w => id w =? i) (waits s).
Definition store s w next : option state :=
  if existsb (fun x => mem x (gone s)) (parties w) then None
  else Some (State (put w (waits s)) (gone s) next).
Definition alter s w how : option state :=
  let becomes x aim := store s (Wait (id w) x aim) (next_id s) in
  match how, aim_of w with
  | Block, Released y => becomes (waiter w) (AnyOf [y])
  | HandOver x, Holds p => becomes x (Holds p)
  | Release, AnyOf [y] => becomes (waiter w) (Released y)
  | Grant, Queued p => if its_turn (waits s) w p then becomes (waiter w) (Holds p) else None
  | _, _ => None
  end.
(** The state after a change, if no rule refuses it. [None] if the change does not apply. *)
Definition effect s c : option state :=
  match c with
  | Begin w => if id w =? next_id s then store s w (S (id w)) else None
  | Alter i how => match lookup s i with Some w => alter s w how | None => None end
  | End i => if lookup s i then Some (State (drop i (waits s)) (gone s) (next_id s)) else None
  | Leave x => Some (State (without x (waits s)) (x :: gone s) (next_id s))
  end.
