(* Gives the extracted model one command for each line of stdin. For each, it prints a line with
   the verdict and the open waits. verification/ledger/src/proved.rs is the other end. *)
open Model

let command (verb : string) (numbers : int list) : command =
  match (verb, numbers) with
  | "begin_task", [ task; parent; awaited ] -> BeginTask (task, parent, awaited = 1)
  | "detach_task", [ task ] -> DetachTask task
  | "disconnect", [ x; spare ] -> Disconnect (x, spare = 1)
  | "leave", [ x ] -> Depart x
  | "ask", [ x; y; timeout ] -> Ask (x, y, timeout)
  | "ask_released", [ x; y; timeout ] -> AskReleased (x, y, timeout)
  | "declare", [ x; y ] -> Declare (x, y)
  | "declare_any", x :: among -> DeclareAny (x, among)
  | "reply", [ x; ask ] -> Reply (x, ask)
  | "reply_and_ask", [ x; ask; timeout ] -> ReplyAndAsk (x, ask, timeout)
  | "cancel", [ x; wait ] -> Cancel (x, wait)
  | "release", [ x; ask ] -> ReleaseAsk (x, ask)
  | "block", [ x; ask ] -> BlockAsk (x, ask)
  | "attach", [ x; ask; any ] -> Attach (x, ask, any)
  | "block_any", [ x; first; second ] -> BlockAny (x, first, second)
  | "acquire", [ x; name; slots; timeout ] -> Acquire (x, { name; slots }, Some timeout)
  | "try_acquire", [ x; name; slots ] -> Acquire (x, { name; slots }, None)
  | "reclaim", [ x; name; slots ] -> Reclaim (x, { name; slots })
  | "hand_over", [ claim; x ] -> HandOverClaim (claim, x)
  | "pause_grants", [ until ] -> PauseGrants until
  | "handle_timeout", [] -> HandleTimeout
  | _ -> failwith ("no such command, or not with these arguments: " ^ verb)

let show_verdict : verdict -> string = function
  | Done -> "Done"
  | Deadlock -> "Deadlock"
  | UnknownSession -> "UnknownSession"
  | NotOpen -> "NotOpen"
  | WrongSession -> "WrongSession"
  | NotAnAsk -> "NotAnAsk"
  | NoSlot -> "NoSlot"
  | NotPaused -> "NotPaused"

let print_wait (w : wait) : unit =
  let aim, numbers =
    match w.aim_of with
    | AnyOf others -> ("awaits", List.sort_uniq Int.compare others)
    | Released other -> ("released", [ other ])
    | Queued pool -> ("queued", [ pool.name ])
    | Holds pool -> ("holds", [ pool.name ])
  in
  Printf.printf "; #%d %d %s" w.id w.waiter aim;
  List.iter (Printf.printf " %d") numbers

let rec serve (ledger : ledger) : unit =
  match String.split_on_char ' ' (input_line stdin) with
  | exception End_of_file -> ()
  | now :: verb :: numbers ->
      let command = command verb (List.map int_of_string numbers) in
      let verdict, ledger = execute (int_of_string now) ledger command in
      let by_id (v : wait) (w : wait) : int = Int.compare v.id w.id in
      print_string (show_verdict verdict);
      List.iter print_wait (List.sort by_id ledger.graph.waits);
      print_char '\n';
      serve ledger
  | _ -> failwith "a line needs a time and a command"

let () = serve new_ledger
