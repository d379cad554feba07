//! Recognising a broker by its command line. A broker serves every session on the machine, so a run
//! that happens to have started one must not end it.

use alloc::string::String;

/// Whether these arguments, with the program first, are those of `unwedge [FLAG VALUE]... broker`.
pub fn is_broker_command(arguments: &[String]) -> bool {
    let mut words = arguments.iter();
    let program_name = words.next().and_then(|program| program.rsplit('/').next());
    if program_name != Some("unwedge") {
        return false;
    }

    while let Some(word) = words.next() {
        let is_subcommand = !word.starts_with('-');
        if is_subcommand {
            return word == "broker";
        }
        // Each flag before the subcommand takes a value: after `=`, or else as the next word.
        // `--help` and `--version` take none, but with those no broker starts anyway.
        if !word.contains('=') {
            words.next();
        }
    }
    false
}
