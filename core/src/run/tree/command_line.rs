//! A command line as a report shows it: without the arguments that could be secrets.
//!
//! Reports go to models and into logs, and no list of what secrets look like is ever complete. So
//! this is a list of what is harmless: the program, the names of flags, common subcommands, small
//! numbers and plain paths. Each other argument becomes `…`. A secret that looks like one of those,
//! such as the password `test`, is hidden only if an earlier word announces it, as
//! `--password` does.
//!
//! No argument that ends in `…` counts as harmless. The adapter relies on that: it adds `…` to an
//! argument of which it has read only the start (see `arguments` in its `linux/procfs.rs`).
//!
//! The lengths below are judgements: large enough for the words and flags that people usually write,
//! and too small for most tokens and keys.

use alloc::borrow::Cow;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

/// Stands for one or more arguments that are not shown.
const OMITTED: &str = "…";

/// The length at which a command line is cut, so that a report on many processes stays short.
const MAX_CHARS: usize = 200;

/// The longest name of a long flag that is shown, and the longest word within such a name.
const MAX_FLAG_LEN: usize = 40;
const MAX_FLAG_WORD_LEN: usize = 16;

/// The most letters or digits after a single dash that are taken for short flags, as in `-xzf`.
const MAX_SHORT_FLAGS: usize = 3;

/// The most digits of a number that is shown. A flag's value gets fewer, as four digits could be a
/// PIN, whatever the flag is called.
const MAX_DIGITS: usize = 4;
const MAX_DIGITS_AFTER_FLAG: usize = 3;

/// A word in a file's name is shown only if it has up to this many letters. A word that ends in
/// digits, as `python3` does, must be shorter, since random text also mixes letters and digits.
const MAX_WORD_LETTERS: usize = 12;
const MAX_WORD_LETTERS_BEFORE_DIGITS: usize = 7;
const MAX_WORD_DIGITS: usize = 2;

/// The only bare words that are shown. Any other word could as well be a password.
const COMMON_WORDS: &str = "add all apply ask audit bench broker build check checkout ci clean \
    clippy clone commit compile compose configure coverage create daemon deploy dev diff doc down \
    exec fetch fmt format generate get guard http.server infinity init install lint list lock log \
    logs make mcp merge migrate mod nextest package pip plan preview publish pull push pytest \
    rebase release remove restart run runserver send serve server show start status stop sync \
    test tests typecheck unittest up update upgrade venv verify vet watch why";

/// An argument that ends in one of these extensions is taken for the name of a file.
const EXTENSIONS: &str = "bash c cc cjs conf cpp csv go gz h html jar java js json jsx lock log lua \
    md mjs php pl py rb rs sh sql tar toml ts tsx txt xml yaml yml zip";

/// A flag or a bare word that contains one of these [announces a secret](announces_a_secret).
const SECRET_KEYWORDS: [&str; 12] = [
    "auth", "bearer", "code", "cookie", "cred", "key", "login", "pass", "pin", "pw", "secret",
    "token",
];

/// Shows a program and those of its arguments that are clearly harmless, cut at 200 characters.
pub fn show_command(arguments: &[String]) -> String {
    let Some((first, rest)) = arguments.split_first() else { return OMITTED.into() };
    // A process can overwrite its arguments with a *title*, as `npm` does with `npm run build`. All the
    // words of a title arrive in the first argument.
    let mut words = first.split(' ').chain(rest.iter().map(String::as_str));
    let program = words.next().expect("`split` gives at least one word");
    let program_name = file_name(program);

    let mut shown: Vec<Cow<'_, str>> = Vec::new();
    shown.push(if is_plain_program(program) { program.into() } else { OMITTED.into() });

    let mut previous = "";
    // In `htpasswd FILE USER PASSWORD` or `tool login USER PASSWORD`, the secret is not the very next
    // word. So once a program or a subcommand has announced a secret, only flags are shown.
    let mut shows_only_flags = announces_a_secret(program_name);
    for word in words {
        // The argument of `sleep` is no secret however long it is, and often explains a timeout.
        let is_sleep_time = program_name == "sleep" && is_number(word, usize::MAX);
        let part = if is_sleep_time {
            word.into()
        } else if announces_a_secret(previous) {
            OMITTED.into()
        } else if is_flag(word) {
            show_flag(word)
        } else if shows_only_flags {
            OMITTED.into()
        } else {
            let max_digits = if is_flag(previous) { MAX_DIGITS_AFTER_FLAG } else { MAX_DIGITS };
            show_value(word, max_digits)
        };

        let repeats_omission = part == OMITTED && shown.last() == Some(&part);
        if !repeats_omission {
            shown.push(part);
        }
        if !is_flag(word) && announces_a_secret(word) {
            shows_only_flags = true;
        }
        previous = word;
    }

    let mut line = shown.join(" ");
    if let Some((end, _)) = line.char_indices().nth(MAX_CHARS) {
        line.replace_range(end.., OMITTED);
    }
    line
}

/// Whether a program is given as a path or a name, and not as a URL or an assignment.
fn is_plain_program(word: &str) -> bool {
    // The first word of a process's title may end with a colon, as in `nginx: worker process`.
    let path = word.strip_suffix(':').unwrap_or(word);
    // `@` is allowed only at the start of a folder's name, as in `node_modules/@scope/tool`.
    let path = path.replace("/@", "/");
    !path.is_empty() && path.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c))
}

/// Whether the argument after `word` is likely to be a secret, as after `--password`, `-p` or `auth`.
fn announces_a_secret(word: &str) -> bool {
    // A file such as `auth.py` announces nothing. Nor does `--token=abc`, whose secret is inside it.
    let is_file = !is_flag(word) && word.contains(['/', '.']);
    let has_its_value = word.contains(['=', ' ']);
    if is_file || has_its_value {
        return false;
    }

    let word = word.to_ascii_lowercase();
    // `-p` is a common flag for a password, and may come last among others, as in `-up`.
    let ends_with_password_flag = word.strip_prefix('-').is_some_and(|letters| {
        !letters.starts_with('-') && letters.len() <= MAX_SHORT_FLAGS && letters.ends_with('p')
    });
    ends_with_password_flag || SECRET_KEYWORDS.iter().any(|keyword| word.contains(keyword))
}

/// Shows a flag's name, but not a value that is joined to it.
fn show_flag(flag: &str) -> Cow<'_, str> {
    if let Some(long_flag) = flag.strip_prefix("--") {
        return match long_flag.split_once('=') {
            Some((name, _value)) if is_plain_flag_name(name) => {
                format!("--{name}={OMITTED}").into()
            }
            None if is_plain_flag_name(long_flag) => flag.into(),
            _ => OMITTED.into(),
        };
    }

    let letters = flag.strip_prefix('-').unwrap_or(flag);
    // `-la` is two flags, but `-pab` is a flag and a password.
    let may_have_password = letters.len() > 1 && letters.starts_with(['p', 'P']);
    let are_short_flags = letters.len() <= MAX_SHORT_FLAGS
        && letters.bytes().all(|byte| byte.is_ascii_alphabetic())
        && !may_have_password;
    // As in `head -20` or `kill -9`.
    let is_count = is_number(letters, MAX_SHORT_FLAGS);
    if are_short_flags || is_count { flag.into() } else { OMITTED.into() }
}

/// Whether the name of a long flag consists of short lower-case words, as `no-open` does.
fn is_plain_flag_name(name: &str) -> bool {
    let is_word = |word: &str| {
        word.len() <= MAX_FLAG_WORD_LEN && word.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    name.len() <= MAX_FLAG_LEN && name.split(['-', '_']).all(is_word)
}

/// Shows an argument that is no flag, if it is a small number, a common word or a plain path.
fn show_value(word: &str, max_digits: usize) -> Cow<'_, str> {
    if is_number(word, max_digits) || is_listed(COMMON_WORDS, word) {
        return word.into();
    }
    if !word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte)) {
        return OMITTED.into();
    }

    let name = file_name(word);
    let is_file =
        name.rsplit_once('.').is_some_and(|(_, extension)| is_listed(EXTENSIONS, extension));
    let is_path = word == "." || ["/", "./", "../"].iter().any(|start| word.starts_with(start));
    if (is_file || is_path) && word.split('/').all(is_plain_name) {
        word.into()
    } else if is_file && is_plain_name(name) {
        // Only the name of a folder looks random, as that of a temporary folder does.
        format!("{OMITTED}/{name}").into()
    } else {
        OMITTED.into()
    }
}

/// Whether a file's or folder's name looks like one that a person chose, such as `Cargo.toml` or
/// `python3.11`, and not like random text.
fn is_plain_name(name: &str) -> bool {
    name.split(['.', '_', '-']).all(is_plain_word)
}

/// Whether `word` is a few letters, of which only the first may be a capital, and then a few digits.
fn is_plain_word(word: &str) -> bool {
    let letters = word.trim_end_matches(|c: char| c.is_ascii_digit());
    let digit_count = word.len() - letters.len();
    let max_letters =
        if digit_count == 0 { MAX_WORD_LETTERS } else { MAX_WORD_LETTERS_BEFORE_DIGITS };
    let after_capital = letters.strip_prefix(|c: char| c.is_ascii_uppercase()).unwrap_or(letters);

    digit_count <= MAX_WORD_DIGITS
        && letters.len() <= max_letters
        && after_capital.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// Whether `word` is a number such as `301`, `0.5` or `10s`, with at most `max_digits` digits.
fn is_number(word: &str, max_digits: usize) -> bool {
    let number = word.strip_suffix(['s', 'm', 'h', 'd']).unwrap_or(word);
    let digits = number.replacen('.', "", 1);
    (1..=max_digits).contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-')
}

/// The part of a path after its last slash.
fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `word` is in a list of words that are separated by white space.
fn is_listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}
