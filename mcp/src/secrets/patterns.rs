//! Finds secrets by the text around them.
//!
//! The scan goes once through the text, from word to word. Three kinds of word introduce a secret:
//!
//! | Word | Example | Secret |
//! | --- | --- | --- |
//! | The scheme of a URL | `postgres://me:hunter2@db` | `hunter2` |
//! | `Bearer` | `sent Bearer abcd` | `abcd` |
//! | A secret name that is assigned to | `API_KEY=abcd`, `"password": "abcd"` | `abcd` |

use alloc::vec::Vec;
use core::ops::Range;

use super::names::is_secret_name;

/// What follows the scheme of a URL: plain, and as some JSON encoders escape it.
const SCHEME_SEPARATORS: [&str; 2] = ["://", r":\/\/"];
/// A longer user name in a URL is taken for a token, as in `https://ghp_…@github.com`. The length is
/// a guess at what divides the names of people from tokens.
const MAX_USER_LENGTH: usize = 15;
const QUOTES: [char; 2] = ['"', '\''];
/// The signs that assign a value to a name.
const ASSIGNMENT_SIGNS: [char; 2] = ['=', ':'];

/// The byte ranges of `text` that look like secrets, in order.
pub(super) fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut position = 0;
    while let Some(gap) = text[position..].find(is_word_character) {
        let word = prefix_while(&text[position + gap..], is_word_character);
        position += gap + word.len();

        if let Some(secret) = secret_after(word, &text[position..])
            && !secret.is_empty()
        {
            // `secret` is a subslice of `text`, so its address gives its offset.
            let start = secret.as_ptr().addr() - text.as_ptr().addr();
            position = start + secret.len();
            ranges.push(start..position);
        }
    }
    ranges
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// The longest start of `text` whose characters all satisfy `predicate`.
fn prefix_while(text: &str, predicate: impl Fn(char) -> bool) -> &str {
    let end = text.find(|character| !predicate(character)).unwrap_or(text.len());
    &text[..end]
}

/// The secret that `word` introduces, if any. `rest` is all the text after the word.
fn secret_after<'a>(word: &str, rest: &'a str) -> Option<&'a str> {
    if let Some(url) = strip_scheme_separator(rest) {
        return secret_in_url(url);
    }
    if word.eq_ignore_ascii_case("bearer") {
        return bearer_token(rest);
    }
    // This cheap test spares many words the look at their name. A quote, which may be escaped, or a
    // space can come before the `=` or `:`.
    let may_be_assignment = rest.starts_with(['=', ':', ' ', '"', '\'', '\\']);
    if may_be_assignment && is_secret_name(word) {
        return assigned_value(word, rest);
    }
    None
}

fn strip_scheme_separator(text: &str) -> Option<&str> {
    SCHEME_SEPARATORS.iter().find_map(|separator| text.strip_prefix(separator))
}

/// The password or token in the URL with which `text` starts. The URL's scheme is already removed.
fn secret_in_url(text: &str) -> Option<&str> {
    // A password may hold any character, even `@` and `/`, so the login runs up to the last `@`.
    let (login, _host) = leading_url(text).rsplit_once('@')?;
    let user = prefix_while(login, |character| !matches!(character, ':' | '/'));
    // A long name with `@` or `.` is more likely an email address or a host.
    let user_is_token = user.len() > MAX_USER_LENGTH && !user.contains(['@', '.']);

    let Some(password) = login[user.len()..].strip_prefix(':') else {
        // If the login goes on after a `/`, the `@` is in the path, and `user` is really the host.
        return if user_is_token && user == login { Some(user) } else { None };
    };

    // In `localhost:8080/@scope/name`, what looks like a password is a port and a path.
    let port = prefix_while(password, |character| character.is_ascii_digit());
    if !port.is_empty() && password[port.len()..].starts_with('/') {
        return None;
    }
    // In `https://ghp_…:x@github.com` the token is the user name, so the whole login is masked.
    if user_is_token { Some(login) } else { Some(password) }
}

/// `text` up to the end of the URL with which it starts. A URL also ends at the `://` of the next
/// one, since otherwise a run of URLs would take quadratic time.
fn leading_url(text: &str) -> &str {
    for (offset, character) in text.char_indices() {
        let is_delimiter = character.is_whitespace() || character == '"';
        if is_delimiter || strip_scheme_separator(&text[offset..]).is_some() {
            return &text[..offset];
        }
    }
    text
}

/// The token in `rest`, the text after the word `Bearer`. Prose such as "the bearer token has
/// expired" has none.
fn bearer_token(rest: &str) -> Option<&str> {
    const PROSE_WORDS: [&str; 4] = ["token", "tokens", "auth", "authentication"];

    let after_spaces = rest.strip_prefix(' ')?.trim_start_matches(' ');
    let token = prefix_while(after_spaces, |character| {
        !character.is_whitespace() && !matches!(character, '"' | '\'' | '`')
    });
    let is_prose = PROSE_WORDS.contains(&token.trim_end_matches(['.', ',', ':']));
    if is_prose { None } else { Some(token) }
}

/// The value in `NAME=value`, `"name": "value"` or `Header-Name: value`. `rest` is the text after
/// `name`.
fn assigned_value<'a>(name: &str, rest: &'a str) -> Option<&'a str> {
    let value = strip_opening_syntax(strip_assignment_sign(rest)?);

    for quote in QUOTES {
        if let Some(inside) = value.strip_prefix(quote) {
            return Some(up_to_closing_quote(inside, quote));
        }
    }

    // With no quotes, this may be prose or code, as in `unexpected token: else` or `let key = 5`.
    // So it must look like a shell variable, as `key=…` and `KEY = …` do, or like a header.
    let is_variable = rest.starts_with('=') || !name.contains(char::is_lowercase);
    if !is_variable && !is_header_or_setting(name) {
        return None;
    }
    let value = strip_authorization_scheme(name, value);
    let word = prefix_while(value, |character| !character.is_whitespace());
    Some(word.trim_end_matches(['"', '\'', ',']))
}

/// Skips the closing quote of a name, the `=` or `:`, and the spaces around that. Backslashes are
/// skipped too, as the quotes may be escaped. `None` if `rest` does not start with an assignment.
fn strip_assignment_sign(rest: &str) -> Option<&str> {
    let sign = rest.trim_start_matches(['\\', '"', '\'', ' ']);
    let value = sign.strip_prefix(ASSIGNMENT_SIGNS)?.trim_start_matches([' ', '\\']);
    // `token == 3` and `Token::End` assign nothing.
    if value.starts_with(ASSIGNMENT_SIGNS) { None } else { Some(value) }
}

/// Skips the `[` with which Go prints the values of a header, and the `b` of Python's `b'…'`.
fn strip_opening_syntax(value: &str) -> &str {
    let value = value.trim_start_matches('[');
    match value.strip_prefix('b') {
        Some(literal) if literal.starts_with(QUOTES) => literal,
        _ => value,
    }
}

/// Whether `name` is more likely the name of a header or a setting than a word in a sentence.
fn is_header_or_setting(name: &str) -> bool {
    const ONE_WORD_NAMES: [&str; 3] = ["authorization", "cookie", "password"];
    name.contains(['-', '_']) || ONE_WORD_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Skips the first word of a value such as `Basic dTpw`, which names a scheme and is not the secret.
fn strip_authorization_scheme<'a>(name: &str, value: &'a str) -> &'a str {
    let first_word = prefix_while(value, |character| character.is_ascii_alphabetic());
    let has_scheme = name.to_ascii_lowercase().ends_with("authorization") || first_word == "Bearer";
    match value[first_word.len()..].strip_prefix(' ') {
        Some(credentials) if has_scheme => credentials,
        _ => value,
    }
}

/// `text` up to the first `quote` that is not escaped, or else up to the end of the line.
fn up_to_closing_quote(text: &str, quote: char) -> &str {
    let mut is_escaped = false;
    for (offset, character) in text.char_indices() {
        if character == '\n' || (character == quote && !is_escaped) {
            return &text[..offset];
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    text
}
