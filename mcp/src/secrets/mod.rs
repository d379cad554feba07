//! Masks the secrets in a program's stderr, before that is quoted to a model.
//!
//! A secret is found in two ways:
//!
//! - By its value. [`Secrets`] holds the values of the program's environment variables and flags that
//!   have a secret name, such as `GH_TOKEN`, and masks them wherever they appear.
//! - By the text around it, as in `postgres://user:…@host`, `Bearer …` or `API_KEY=…`.
//!
//! Both are heuristics, so a secret with an unusual name or in an unusual place is not masked.

mod names;
mod patterns;

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use self::names::is_secret_name;
use self::patterns::find_secrets;

const MASK: &str = "***";
/// A shorter value, such as `1` or `off`, is taken for a switch. Masking it would garble unrelated
/// text.
const MIN_VALUE_LENGTH: usize = 4;
/// Longer values that are switches all the same.
const SWITCHES: [&str; 3] = ["true", "false", "none"];

/// The secret values that a program was given.
///
/// ```
/// let mut secrets = unwedge_mcp::secrets::Secrets::default();
/// secrets.add("GH_TOKEN", "ghp_1234");
/// assert_eq!(secrets.mask("ghp_1234 was refused"), "*** was refused");
/// assert_eq!(secrets.mask("postgres://me:hunter2@db"), "postgres://me:***@db");
/// ```
#[derive(Clone, Default)]
pub struct Secrets {
    values: Vec<String>,
}

impl Secrets {
    /// Collects the secrets in our own environment, which a child process inherits, and in that
    /// process's `arguments`.
    #[cfg(feature = "stdio")]
    pub fn of_this_process(arguments: &[std::ffi::OsString]) -> Self {
        let mut secrets = Self::default();
        for (name, value) in std::env::vars_os() {
            secrets.add(&name.to_string_lossy(), &value.to_string_lossy());
        }

        // Each argument may be the value of a flag just before it, as in `--token abcd`.
        let mut preceding_flag = String::new();
        for argument in arguments {
            let argument = argument.to_string_lossy();
            // A private key starts with `-----BEGIN`, and is no flag.
            let is_flag = argument.starts_with("--") && !argument.starts_with("---");

            // In `--auth --verbose` and in `--token=abcd x`, the second word is not the flag's value.
            // With an empty name, `add` still finds what looks like a secret, as in `--token=abcd`.
            let name = if is_flag { "" } else { &preceding_flag };
            secrets.add(name, &argument);
            let may_take_value = is_flag && !argument.contains('=');
            preceding_flag = if may_take_value { argument.into() } else { String::new() };
        }
        secrets
    }

    /// Records what is secret in the value of a variable or a flag: all of it if `name` is a secret
    /// name, and in any case the parts that look like secrets, such as the password in a URL.
    pub fn add(&mut self, name: &str, value: &str) {
        if is_secret_name(name) {
            // Each line counts by itself, since a program may print only part of a private key.
            for line in value.lines() {
                self.add_value(line.trim());
            }
        }
        for range in find_secrets(value) {
            self.add_value(&value[range]);
        }
    }

    fn add_value(&mut self, value: &str) {
        let is_switch = SWITCHES.iter().any(|switch| value.eq_ignore_ascii_case(switch));
        if value.len() >= MIN_VALUE_LENGTH && !is_switch {
            self.values.push(value.into());
        }
    }

    /// Returns `text` with `***` in place of each known value, and of whatever looks like a secret.
    pub fn mask(&self, text: &str) -> String {
        let mut secret_ranges = find_secrets(text);
        for value in &self.values {
            for (start, _) in text.match_indices(value) {
                secret_ranges.push(start..start + value.len());
            }
        }
        secret_ranges.sort_by_key(|range| range.start);

        let mut masked = String::new();
        let mut handled_until = 0;
        for range in secret_ranges {
            // Ranges that overlap share one mask.
            if range.start >= handled_until {
                masked.push_str(&text[handled_until..range.start]);
                masked.push_str(MASK);
            }
            handled_until = handled_until.max(range.end);
        }
        masked.push_str(&text[handled_until..]);
        masked
    }
}

/// Shows only the number of values, so that no secret reaches a log.
impl fmt::Debug for Secrets {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Secrets({} values)", self.values.len())
    }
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
