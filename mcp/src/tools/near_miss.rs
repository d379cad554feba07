//! Tells whether an unknown name in a tool file was probably meant to be a certain field.

use unwedge_core::edit_distance;

/// The least length of an abbreviation. Shorter keys would match by chance, as `en` would match
/// `env`.
const MIN_ABBREVIATION: usize = 4;

/// The name in lower case, with no separators.
pub fn normalize(name: &str) -> String {
    name.replace(['_', '-', ' '], "").to_ascii_lowercase()
}

/// Whether `key` is `field` with a typo (`timout`), cut short (`backgrou`), with a unit
/// (`timeout_ms`), or in other words (`workdir`).
pub fn is_near_miss(key: &str, field: &str) -> bool {
    let key = normalize(key);
    let name = normalize(field);
    is_typo(&key, &name)
        || is_abbreviation(&key, &name)
        || stems(field).iter().any(|stem| key.starts_with(stem))
        || synonyms(field).contains(&key.as_str())
}

fn is_typo(key: &str, name: &str) -> bool {
    // A longer name allows more edits. Names of three letters allow none, since real words such as
    // `end` and `cmd` are one edit away from `env` and `cwd`. Swapping two neighbours, as in `evn`,
    // counts as a typo at any length.
    let allowed_edits = match name.len() {
        ..4 => 0,
        4..8 => 1,
        8.. => 2,
    };
    let key: Vec<char> = key.chars().collect();
    let name: Vec<char> = name.chars().collect();
    edit_distance(&key, &name) <= allowed_edits || has_two_letters_swapped(&key, &name)
}

fn has_two_letters_swapped(key: &[char], name: &[char]) -> bool {
    for index in 1..name.len() {
        let mut swapped = name.to_vec();
        swapped.swap(index - 1, index);
        if swapped == key {
            return true;
        }
    }
    false
}

/// Whether `key` is at least the first two thirds of `name`. A shorter start is often a word of its
/// own, as `back` is for `background`.
fn is_abbreviation(key: &str, name: &str) -> bool {
    name.starts_with(key) && key.len() >= MIN_ABBREVIATION && key.len() * 3 >= name.len() * 2
}

/// The normalized beginnings of keys that mean the limit `field`. Anything may follow, so `maxmem`
/// covers both `max_mem` and `max_memory_mb`.
fn stems(field: &str) -> &'static [&'static str] {
    match field {
        "timeout" => &["maxtime", "timelimit", "timeout"],
        "max_output" => &["maxout", "outputlimit"],
        "max_memory" => &["maxmem", "maxram", "memlimit", "memorylimit"],
        _ => &[],
    }
}

/// Other whole names for a setting, normalized.
fn synonyms(field: &str) -> &'static [&'static str] {
    match field {
        "max_memory" => &["memory"],
        "cwd" => &["pwd", "workdir", "workingdir", "workingdirectory"],
        "env" => &["environment", "envs", "envvars"],
        "pty" => &["tty"],
        _ => &[],
    }
}
