(** Writes [execute] as OCaml, to model.ml. Its numbers are far too small to overflow an [int]. *)
From Coq Require Import ExtrOcamlBasic ExtrOcamlNatInt.
Require Import Commands.

(* The library's own choices compare values of any type, which takes a call into C. *)
Extract Inlined Constant Nat.eqb => "Int.equal".
Extract Inlined Constant Nat.eq_dec => "Int.equal".
Extract Inlined Constant Nat.leb => "(fun (m : int) n -> m <= n)".
Extract Inlined Constant Nat.ltb => "(fun (m : int) n -> m < n)".
Extract Inlined Constant Nat.add => "(+)".

Set Warnings "-unknown-warning,-extraction-default-directory".
Extraction "model.ml" new_ledger execute.
