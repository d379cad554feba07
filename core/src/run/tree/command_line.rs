//! A command line as a report shows it: without anything that could be a secret.
//!
//! Reports go to models and into logs, and no list of what secrets look like is ever complete. So
//! this is a list of what is harmless: the program, the names of flags, common subcommands, small
//! numbers and plain paths. Each other argument becomes `…`.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

const OMITTED: &str = "…";
const MAX_CHARS: usize = 200;

/// A lower-case word could as well be a password, so only these are shown.
const COMMON_WORDS: &str = "add all apply ask audit bench broker build check checkout ci clean \
    clippy clone commit compile compose configure coverage create daemon deploy dev diff doc down \
    exec fetch fmt format generate get guard http.server infinity init install lint list lock log \
    logs make mcp merge migrate mod nextest package pip plan preview publish pull push pytest \
    rebase release remove restart run runserver send serve server show start status stop sync \
    test tests typecheck unittest up update upgrade venv verify vet watch";

/// What makes a word the name of a file.
const EXTENSIONS: &str = "bash c cc cjs conf cpp csv go gz h html jar java js json jsx lock log lua \
    md mjs php pl py rb rs sh sql tar toml ts tsx txt xml yaml yml zip";

/// What follows a word with one of these in it is not shown, whatever its shape.
const SECRET_HINTS: [&str; 12] = [
    "auth", "bearer", "code", "cookie", "cred", "key", "login", "pass", "pin", "pw", "secret",
    "token",
];

/// Shows a program and those of its arguments that are clearly harmless, in at most 200 characters.
pub fn show_command(arguments: &[String]) -> String {
    let Some((first, rest)) = arguments.split_first() else { return OMITTED.into() };
    // A process that sets its title puts its whole command line into the first argument.
    let mut words = first.split(' ').chain(rest.iter().map(String::as_str));
    let program = words.next().unwrap_or_default();
    let name = program.rsplit('/').next().unwrap_or_default();

    let mut shown: Vec<Cow<'_, str>> = Vec::new();
    shown.push(if is_program(program) { program.into() } else { OMITTED.into() });
    let mut previous = "";
    let mut follows_a_hint = announces_a_secret(name);
    for word in words {
        let part = if name == "sleep" && is_number(word, usize::MAX) {
            word.into()
        } else if announces_a_secret(previous) {
            OMITTED.into()
        } else if word.starts_with('-') {
            show_flag(word)
        } else if follows_a_hint {
            OMITTED.into()
        } else {
            show_value(word, previous.starts_with('-'))
        };
        if part != OMITTED || shown.last() != Some(&part) {
            shown.push(part);
        }
        // In `login USER PASSWORD`, the secret is not the very next word.
        follows_a_hint |= !word.starts_with('-') && announces_a_secret(word);
        previous = word;
    }

    let mut line = shown.join(" ");
    if let Some((end, _)) = line.char_indices().nth(MAX_CHARS) {
        line.replace_range(end.., OMITTED);
    }
    line
}

/// A path or a name, and no URL or assignment. A title's first word may end with a colon.
fn is_program(word: &str) -> bool {
    let name = word.strip_suffix(':').unwrap_or(word).replace("/@", "/");
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c))
}

/// Whether the next argument is likely to be a secret, as after `--password`, `-p` or `auth`.
fn announces_a_secret(word: &str) -> bool {
    let is_file = !word.starts_with('-') && word.contains(['/', '.']);
    if is_file || word.contains(['=', ' ']) {
        return false;
    }
    let is_short_flag = word.starts_with('-') && !word.starts_with("--") && word.len() <= 4;
    let word = word.to_ascii_lowercase();
    (is_short_flag && word.ends_with('p')) || SECRET_HINTS.iter().any(|hint| word.contains(hint))
}

/// A flag's name, without a value that is joined to it.
fn show_flag(word: &str) -> Cow<'_, str> {
    if let Some(long) = word.strip_prefix("--") {
        let name = long.split('=').next().unwrap_or_default();
        let is_word = |part: &str| part.len() <= 16 && part.bytes().all(|b| b.is_ascii_lowercase());
        if name.len() > 40 || !name.split(['-', '_']).all(is_word) {
            return OMITTED.into();
        }
        return if name == long { word.into() } else { format!("--{name}={OMITTED}").into() };
    }
    // `-la` is two flags, but `-pabc` is a flag and a password.
    let letters = &word[1..];
    let is_cluster = letters.len() <= 3
        && letters.bytes().all(|b| b.is_ascii_alphabetic())
        && (letters.len() == 1 || !letters.starts_with(['p', 'P']));
    if is_cluster || is_number(letters, 3) { word.into() } else { OMITTED.into() }
}

fn show_value(word: &str, follows_a_flag: bool) -> Cow<'_, str> {
    // A flag's value could be a PIN, whatever the flag is called.
    let max_digits = if follows_a_flag { 3 } else { 4 };
    if is_number(word, max_digits) || is_among(COMMON_WORDS, word) {
        return word.into();
    }
    if !word.bytes().all(|b| b.is_ascii_alphanumeric() || b"/._-".contains(&b)) {
        return OMITTED.into();
    }
    let name = word.rsplit('/').next().unwrap_or_default();
    let is_file = name.rsplit_once('.').is_some_and(|(_, end)| is_among(EXTENSIONS, end));
    let is_path = word == "." || ["/", "./", "../"].iter().any(|start| word.starts_with(start));
    if (is_file || is_path) && word.split('/').all(is_plain_name) {
        word.into()
    } else if is_file && is_plain_name(name) {
        format!("{OMITTED}/{name}").into()
    } else {
        OMITTED.into()
    }
}

/// Words as people write them, such as `Cargo.toml` or `python3.11`, and nothing that looks random.
fn is_plain_name(name: &str) -> bool {
    name.split(['.', '_', '-']).all(|part| {
        let letters = part.trim_end_matches(|c: char| c.is_ascii_digit());
        let lower_case = letters.strip_prefix(|c: char| c.is_ascii_uppercase()).unwrap_or(letters);
        part.len() - letters.len() <= 2
            && letters.len() <= if letters == part { 12 } else { 7 }
            && lower_case.bytes().all(|b| b.is_ascii_lowercase())
    })
}

/// A number such as `301`, `0.5` or `10s`.
fn is_number(word: &str, max_digits: usize) -> bool {
    let number = word.strip_suffix(['s', 'm', 'h', 'd']).unwrap_or(word);
    let digits = number.replacen('.', "", 1);
    (1..=max_digits).contains(&digits.len()) && digits.bytes().all(|b| b.is_ascii_digit())
}

fn is_among(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}
