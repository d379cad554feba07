//! Tells by its name whether a variable, a flag, a header or a JSON member holds a secret.

use alloc::string::String;

/// These mark a secret wherever they are in the name, as in `PGPASSWORD`.
const SECRET_SUBSTRINGS: [&str; 5] = ["password", "passwd", "passphrase", "secret", "credential"];
/// These mark a secret at the end of a word, as in `DBPASS`, but not in `max_tokens`.
const SECRET_SUFFIXES: [&str; 6] =
    ["token", "pass", "apikey", "accesskey", "privatekey", "authorization"];
/// These mark a secret only as a whole word, as in `API_KEY`, but not in `KEYBOARD`.
const SECRET_WORDS: [&str; 8] = ["auth", "cookie", "dsn", "key", "keys", "pat", "pw", "pwd"];
/// A name that ends in one of these words only describes a secret, as `TOKEN_FILE` does.
const METADATA_WORDS: [&str; 12] = [
    "count", "dir", "file", "length", "limit", "method", "mode", "path", "sock", "timeout", "ttl",
    "type",
];

/// True for names such as `GH_TOKEN`, `PGPASSWORD`, `signingKey` or `x-api-key`.
pub(super) fn is_secret_name(name: &str) -> bool {
    let name = to_snake_case(name);
    // `PWD` alone is the shell's working directory.
    if name == "pwd" {
        return false;
    }
    if words(&name).next_back().is_some_and(|last| METADATA_WORDS.contains(&last)) {
        return false;
    }
    SECRET_SUBSTRINGS.iter().any(|substring| name.contains(substring))
        || words(&name).any(is_secret_word)
}

/// `name` in lower case, with an underscore wherever a capital has followed a small letter.
fn to_snake_case(name: &str) -> String {
    let mut snake_case = String::new();
    let mut follows_small_letter = false;
    for character in name.chars() {
        if follows_small_letter && character.is_ascii_uppercase() {
            snake_case.push('_');
        }
        follows_small_letter = character.is_ascii_lowercase();
        snake_case.push(character.to_ascii_lowercase());
    }
    snake_case
}

/// The runs of letters in `name`.
fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|character: char| !character.is_ascii_alphabetic())
}

fn is_secret_word(word: &str) -> bool {
    SECRET_WORDS.contains(&word) || SECRET_SUFFIXES.iter().any(|suffix| word.ends_with(suffix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_capital_starts_a_word() {
        assert!(["signingKey", "apiKey", "APIKEY", "dbPassWord"].into_iter().all(is_secret_name));
        assert!(!["tokenFile", "keyboardLayout", "maxTokens"].into_iter().any(is_secret_name));
    }
}
