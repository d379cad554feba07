//! Hides the secrets in a program's stderr, before that is quoted to a model.

use core::ops::Range;

use crate::prelude::*;

const MASK: &str = "***";
/// A shorter value, such as `1`, is a switch, and would be found everywhere.
const SHORTEST_VALUE: usize = 4;
/// A longer user name in a URL is taken for a token.
const LONGEST_USER: usize = 15;

/// The secret values that a program was given.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Those in our own environment, which our children get, and in a child's arguments.
    #[cfg(feature = "stdio")]
    pub fn of_this_process(arguments: &[std::ffi::OsString]) -> Self {
        let mut secrets = Self::default();
        for (name, value) in std::env::vars_os() {
            secrets.add(&name.to_string_lossy(), &value.to_string_lossy());
        }
        let mut flag = String::new();
        for argument in arguments {
            let argument = argument.to_string_lossy();
            secrets.add(&flag, &argument);
            flag = if argument.starts_with("--") { argument.into() } else { String::new() };
        }
        secrets
    }

    /// Notes what is secret in the value of a variable or a flag.
    pub fn add(&mut self, name: &str, value: &str) {
        if is_secret_name(name) && !name.contains('=') && !value.starts_with("--") {
            // A key of several lines may be quoted in part.
            for line in value.lines() {
                self.add_value(line.trim());
            }
        }
        for part in recognise(value) {
            self.add_value(&value[part]);
        }
    }

    fn add_value(&mut self, value: &str) {
        let is_switch =
            ["true", "false", "none"].iter().any(|word| value.eq_ignore_ascii_case(word));
        if value.len() >= SHORTEST_VALUE && !is_switch {
            self.0.push(value.into());
        }
    }

    /// The text with `***` for each known value, and for whatever has the look of a secret.
    pub fn mask(&self, text: &str) -> String {
        let mut hidden = recognise(text);
        for value in &self.0 {
            hidden.extend(text.match_indices(value).map(|(at, _)| at..at + value.len()));
        }
        hidden.sort_by_key(|part| part.start);
        let mut masked = String::new();
        let mut done = 0;
        for part in hidden {
            if part.start >= done {
                masked.push_str(&text[done..part.start]);
                masked.push_str(MASK);
            }
            done = done.max(part.end);
        }
        masked + &text[done..]
    }
}

impl core::fmt::Debug for Secrets {
    fn fmt(&self, out: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(out, "Secrets({} values)", self.0.len())
    }
}

/// Such as `GH_TOKEN`, `PGPASSWORD`, `apiKey` or `x-api-key`, but not `PWD` or `TOKEN_FILE`.
fn is_secret_name(name: &str) -> bool {
    const ANYWHERE: [&str; 5] = ["password", "passwd", "passphrase", "secret", "credential"];
    const ENDINGS: [&str; 6] =
        ["token", "pass", "apikey", "accesskey", "privatekey", "authorization"];
    const WORDS: [&str; 8] = ["auth", "cookie", "dsn", "key", "keys", "pat", "pw", "pwd"];
    const ABOUT_ONE: [&str; 12] = [
        "count", "dir", "file", "length", "limit", "method", "mode", "path", "sock", "timeout",
        "ttl", "type",
    ];
    let name = name.to_ascii_lowercase();
    let words = || name.split(|letter: char| !letter.is_ascii_alphabetic());
    if name == "pwd" || words().next_back().is_some_and(|last| ABOUT_ONE.contains(&last)) {
        return false;
    }
    ANYWHERE.iter().any(|hint| name.contains(hint))
        || words()
            .any(|word| WORDS.contains(&word) || ENDINGS.iter().any(|end| word.ends_with(end)))
}

/// The parts of a text that are secrets by their look.
fn recognise(text: &str) -> Vec<Range<usize>> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
    let mut found = Vec::new();
    let mut at = 0;
    while let Some(gap) = text[at..].find(is_in_name) {
        let name = span(&text[at + gap..], is_in_name);
        at += gap + name.len();
        let rest = &text[at..];
        let secret = if let Some(url) = rest.strip_prefix("://").or(rest.strip_prefix(r":\/\/")) {
            secret_in_url(url)
        } else if name.eq_ignore_ascii_case("bearer") {
            bearer_token(rest)
        } else if rest.starts_with(['=', ':', ' ', '"', '\'', '\\']) && is_secret_name(name) {
            assigned_value(name, rest)
        } else {
            None
        };
        if let Some(secret) = secret.filter(|secret| !secret.is_empty()) {
            let start = secret.as_ptr().addr() - text.as_ptr().addr();
            at = start + secret.len();
            found.push(start..at);
        }
    }
    found
}

/// The start of a text, for as long as its letters are `wanted`.
fn span(text: &str, wanted: impl Fn(char) -> bool) -> &str {
    &text[..text.find(|letter| !wanted(letter)).unwrap_or(text.len())]
}

fn ends_a_word(letter: char) -> bool {
    letter.is_whitespace() || "\"'`".contains(letter)
}

/// `url` is what follows the scheme. A password may hold any letter, `@` and `/` included.
fn secret_in_url(url: &str) -> Option<&str> {
    // It ends where another begins, so that no text is passed over twice.
    let is_end = |&(at, letter): &(usize, char)| {
        letter.is_whitespace()
            || letter == '"'
            || url[at..].starts_with("://")
            || url[at..].starts_with(r":\/\/")
    };
    let url = &url[..url.char_indices().find(is_end).map_or(url.len(), |(at, _)| at)];
    let (login, _host) = url.rsplit_once('@')?;
    let user = span(login, |letter| !":/".contains(letter));
    let is_token = user.len() > LONGEST_USER && !user.contains(['@', '.']);
    let Some(password) = login[user.len()..].strip_prefix(':') else {
        return (is_token && user == login).then_some(user);
    };
    let port = span(password, |letter| letter.is_ascii_digit());
    if !port.is_empty() && password[port.len()..].starts_with('/') {
        return None;
    }
    Some(if is_token { login } else { password })
}

fn bearer_token(rest: &str) -> Option<&str> {
    let token =
        span(rest.strip_prefix(' ')?.trim_start_matches(' '), |letter| !ends_a_word(letter));
    let word = token.trim_end_matches(['.', ',', ':']);
    let is_prose = ["token", "tokens", "auth", "authentication"].contains(&word);
    (!is_prose).then_some(token)
}

/// The value in `NAME=value`, `"name": "value"` or `Header-Name: value`. Prose and source code, as in
/// `unexpected token: else` or `let key = 5`, have none.
fn assigned_value<'a>(name: &str, rest: &'a str) -> Option<&'a str> {
    let sign = rest.trim_start_matches(['\\', '"', '\'', ' ']);
    let value = sign.strip_prefix(['=', ':'])?.trim_start_matches([' ', '\\']);
    if value.starts_with(['=', ':']) {
        return None;
    }
    // As in Go's lists of values, and Python's bytes.
    let value = value.trim_start_matches('[');
    let value =
        value.strip_prefix('b').filter(|rest| rest.starts_with(['"', '\''])).unwrap_or(value);
    if let Some(quote) = value.chars().next().filter(|first| "\"'".contains(*first)) {
        return Some(quoted(&value[1..], quote));
    }
    let is_variable = rest.starts_with('=') || !name.contains(char::is_lowercase);
    let is_label = name.contains(['-', '_'])
        || ["authorization", "cookie", "password"].iter().any(|it| name.eq_ignore_ascii_case(it));
    if !is_variable && !is_label {
        return None;
    }
    // The header's first word is its scheme, such as `Basic`.
    let scheme = span(value, |letter| letter.is_ascii_alphabetic());
    let has_scheme = name.to_ascii_lowercase().ends_with("authorization") || scheme == "Bearer";
    let value = value[scheme.len()..].strip_prefix(' ').filter(|_| has_scheme).unwrap_or(value);
    Some(span(value, |letter| !letter.is_whitespace()).trim_end_matches(['"', '\'', ',']))
}

/// Up to the closing quote, or the end of the line.
fn quoted(text: &str, quote: char) -> &str {
    let mut is_escaped = false;
    for (at, letter) in text.char_indices() {
        if letter == '\n' || (letter == quote && !is_escaped) {
            return &text[..at];
        }
        is_escaped = letter == '\\' && !is_escaped;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_looks_like_a_secret_is_masked() {
        for (text, masked) in [
            ("to postgres://u:hunter2@db/x failed", "to postgres://u:***@db/x failed"),
            ("redis://:p@ss/wörd@host:6379", "redis://:***@host:6379"),
            ("'https://ghp_0123456789abcdef@github.com/a'", "'https://***@github.com/a'"),
            ("https://ghp_0123456789abcdef:x@github.com", "https://***@github.com"),
            ("Authorization: Bearer eyJ.a-b_c= next", "Authorization: Bearer *** next"),
            ("authorization: Basic dTpw", "authorization: Basic ***"),
            ("sent bearer abc", "sent bearer ***"),
            ("GH_TOKEN=abc PGPASSWORD='a b' HOME=/h", "GH_TOKEN=*** PGPASSWORD='***' HOME=/h"),
            (r#"{"apiKey": "a\"b", "n": 1}"#, r#"{"apiKey": "***", "n": 1}"#),
            ("{ client_secret: 'abc' }", "{ client_secret: '***' }"),
            ("x-api-key: abc\nSECRET_KEY = abc", "x-api-key: ***\nSECRET_KEY = ***"),
            ("GET https://h/v1?key=abc 403", "GET https://h/v1?key=*** 403"),
            ("run --password=abc", "run --password=***"),
            ("map[Authorization:[Bearer abc]] x", "map[Authorization:[Bearer *** x"),
            (r#"{"Authorization":["Bearer abc"]}"#, r#"{"Authorization":["***"]}"#),
            ("{'authorization': b'Bearer abc'}", "{'authorization': b'***'}"),
            ("Authorization: Bot abc", "Authorization: Bot ***"),
            (
                "smtp://carol.smith@corp.example:it's@mail",
                "smtp://carol.smith@corp.example:***@mail",
            ),
            (r"postgres:\/\/u:abc@h", r"postgres:\/\/u:***@h"),
            (&format!("a://u:{}@h", "x".repeat(5000)), "a://u:***@h"),
            (
                "db_password: abc DBPASS=abc DB_PW=abc API_KEYS=a,b",
                "db_password: *** DBPASS=*** DB_PW=*** API_KEYS=***",
            ),
        ] {
            assert_eq!(Secrets::default().mask(text), masked);
        }
    }

    #[test]
    fn prose_and_code_stay() {
        for text in [
            "unexpected token: else",
            "let key = 5; if token == 3 { Token::End }",
            "the bearer token has expired",
            "ssh://git@github.com/a and http://localhost:8080/@scope/b",
            "PWD=/home max_tokens=4096 TOKEN_FILE=/run/t",
        ] {
            assert_eq!(Secrets::default().mask(text), text);
        }
    }

    #[test]
    fn a_known_value_is_masked_wherever_it_stands() {
        let mut secrets = Secrets::default();
        secrets.add("STRIPE_KEY_2", "sk-live");
        secrets.add("--token", "live-1234");
        secrets.add("DATABASE_URL", "postgres://u:hunter2@db");
        secrets.add("TLS_KEY", "first line\nsecond line");
        secrets.add("USE_AUTH", "true");
        secrets.add("USER", "carol");
        let text = "bad sk-live-1234, hunter2 for carol: true\nsecond line";
        assert_eq!(secrets.mask(text), "bad ***, *** for carol: true\n***");
    }

    #[test]
    fn any_text_can_be_masked() {
        let pieces =
            ["://", ":", "@", "=", " ", "\"", "\\", "/", "é", "key", "Bearer", "a", "1", "\n"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let text: String = (0..10).map(|_| pieces[rng.usize(..pieces.len())]).collect();
            let masked = Secrets::default().mask(&text);
            assert_eq!(masked.lines().count(), text.lines().count(), "{text:?}");
        }
    }
}
