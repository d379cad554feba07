(** The rule that is proved: graph reduction, as in core/src/ledger/stuck.rs. *)
Require Export Waits.

(** Whether [w] stays open for as long as none of the sessions [stuck] finishes. *)
Definition ahead p w v : bool := holds p v || queued p v && (id v <? id w).
Definition unmet (stuck : session -> bool) ws w : bool :=
  match aim_of w with
  | AnyOf ys => forallb stuck ys
  | Queued p => slots p <=? count (fun v => ahead p w v && stuck (waiter v)) ws
  | _ => false
  end.
Definition has_unmet stuck ws x : bool := existsb (fun w => (waiter w =? x) && unmet stuck ws w) ws.

(** Supposes that all of [xs] are stuck, and removes those with no unmet wait while there are any. *)
Fixpoint reduce (rounds : nat) ws (xs : list session) : list session :=
  let rest := filter (has_unmet (fun y => mem y xs) ws) xs in
  match rounds with 0 => xs | S n => if length rest =? length xs then xs else reduce n ws rest end.
Definition is_stuck ws x : bool :=
  let xs := nodup Nat.eq_dec (map waiter ws) in mem x (reduce (length xs) ws xs).

(** Only the session that blocks, or takes a slot, is looked at. Other changes go unchecked. *)
Definition origin s c : option session :=
  match c with
  | Begin w => match aim_of w with Released _ => None | _ => Some (waiter w) end
  | Alter i Block => option_map waiter (lookup s i)
  | Alter _ (HandOver x) => Some x
  | _ => None
  end.
Inductive outcome := Admitted (s : state) | Refused | Invalid.
Definition step s c : outcome :=
  match effect s c, origin s c with
  | Some s', Some x => if is_stuck (waits s') x then Refused else Admitted s'
  | Some s', None => Admitted s'
  | None, _ => Invalid
  end.
Inductive reachable : list change -> state -> Prop :=
| start : reachable [] (State [] [] 0)
| onward past s c s' : reachable past s -> step s c = Admitted s' -> reachable (c :: past) s'.
