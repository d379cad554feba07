//! Parsing and display of durations and sizes.

use alloc::format;
use alloc::string::String;
use core::time::Duration;

/// Why a text is not a duration or a size. Its message shows good values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}; try {examples}")]
pub struct ParseError {
    reason: Reason,
    examples: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Reason {
    #[error("expected a number")]
    NoNumber,
    #[error("it cannot be negative")]
    Negative,
    #[error("a comma is ambiguous, so use a point for fractions")]
    Comma,
    #[error("each of several numbers needs a unit")]
    NoUnit,
    #[error("unknown unit {0:?}")]
    Unit(String),
    #[error("it is too large")]
    TooLarge,
    #[error("it is not a whole number of bytes")]
    Fraction,
}

const MILLI: u128 = 1_000_000;
const SECOND: u128 = 1_000 * MILLI;

/// Parses `500ms`, `1.5s`, `2 min` or `1h30m`, in any letter case. A bare number is seconds.
///
/// ```
/// # use core::time::Duration;
/// assert_eq!(unwedge_core::parse_duration("1m 30s"), Ok(Duration::from_secs(90)));
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    duration(text, SECOND).map_err(|reason| ParseError { reason, examples: "500ms, 1.5s or 1h30m" })
}

/// As [`parse_duration`], but a bare number is milliseconds.
pub fn parse_millis(text: &str) -> Result<Duration, ParseError> {
    duration(text, MILLI).map_err(|reason| ParseError { reason, examples: "30000 or 30s" })
}

/// Parses `4096`, `64k`, `1 MB` or `1MiB`, in any letter case, to bytes.
///
/// As in GNU tools, `k` and `KiB` are 1,024 and `kB` is 1,000; likewise for `M`, `G` and `T`.
pub fn parse_size(text: &str) -> Result<u64, ParseError> {
    size(text).map_err(|reason| ParseError { reason, examples: "4096, 64k or 1MiB" })
}

/// Writes a duration short enough for a message, in a form that [`parse_duration`] reads.
pub fn show_duration(span: Duration) -> String {
    let pair = |large: u64, unit: &str, small: u64, subunit: &str| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{subunit}"),
    };
    match (span.as_secs(), span.subsec_millis()) {
        (0, millis) => format!("{millis}ms"),
        (secs @ ..60, ..100) => format!("{secs}s"),
        (secs @ ..60, millis) => format!("{secs}.{}s", millis / 100),
        (secs @ ..3600, _) => pair(secs / 60, "m", secs % 60, "s"),
        (secs, _) => pair(secs / 3600, "h", secs % 3600 / 60, "m"),
    }
}

fn duration(text: &str, bare: u128) -> Result<Duration, Reason> {
    let (mut rest, mut nanos, mut first) = (text, 0_u128, true);
    while first || !rest.is_empty() {
        let (term, after) = Term::split(rest)?;
        let unit = match term.unit.as_str() {
            "" if first && after.is_empty() => bare,
            "" => return Err(Reason::NoUnit),
            "ns" => 1,
            "us" | "µs" => 1_000,
            "ms" | "msec" | "msecs" | "millis" | "millisecond" | "milliseconds" => MILLI,
            "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
            "m" | "min" | "mins" | "minute" | "minutes" => 60 * SECOND,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3_600 * SECOND,
            "d" | "day" | "days" => 86_400 * SECOND,
            _ => return Err(Reason::Unit(term.unit)),
        };
        nanos = nanos.saturating_add(term.times(unit));
        (rest, first) = (after, false);
    }
    u64::try_from(nanos).map(Duration::from_nanos).map_err(|_| Reason::TooLarge)
}

fn size(text: &str) -> Result<u64, Reason> {
    let (term, after) = Term::split(text)?;
    if !after.is_empty() {
        return Err(Reason::Unit(term.unit + after));
    }
    let unit = match term.unit.as_bytes() {
        b"" | b"b" | b"byte" | b"bytes" if term.fraction != 0 => return Err(Reason::Fraction),
        b"" | b"b" | b"byte" | b"bytes" => 1,
        [prefix, suffix @ ..] => match ((1..).zip(b"kmgt").find(|(_, p)| *p == prefix), suffix) {
            (Some((power, _)), b"" | b"i" | b"ib") => 1024_u128.pow(power),
            (Some((power, _)), b"b") => 1000_u128.pow(power),
            _ => return Err(Reason::Unit(term.unit)),
        },
    };
    u64::try_from(term.times(unit)).map_err(|_| Reason::TooLarge)
}

/// A decimal number and the lower-cased word after it. Integers keep `0.1s` exact.
struct Term {
    whole: u64,
    /// In units of `1 / Self::SCALE`.
    fraction: u128,
    unit: String,
}

impl Term {
    const PLACES: usize = 18;
    const SCALE: u128 = 10_u128.pow(Self::PLACES as u32);

    fn split(text: &str) -> Result<(Self, &str), Reason> {
        let text = text.trim();
        let (whole, rest) = take(text, |c| c.is_ascii_digit());
        let (places, rest) = match rest.strip_prefix('.') {
            Some(rest) => take(rest, |c| c.is_ascii_digit()),
            None => ("", rest),
        };
        if whole.is_empty() && places.is_empty() {
            return Err(if text.starts_with('-') { Reason::Negative } else { Reason::NoNumber });
        }
        if rest.starts_with(',') {
            return Err(Reason::Comma);
        }
        let (unit, rest) = take(rest.trim_start(), char::is_alphabetic);
        let whole =
            if whole.is_empty() { 0 } else { whole.parse().map_err(|_| Reason::TooLarge)? };
        let digits = places.bytes().chain(core::iter::repeat(b'0')).take(Self::PLACES);
        let fraction = digits.fold(0, |sum, digit| sum * 10 + u128::from(digit - b'0'));
        Ok((Self { whole, fraction, unit: unit.to_lowercase() }, rest.trim_start()))
    }

    fn times(&self, unit: u128) -> u128 {
        u128::from(self.whole) * unit + self.fraction * unit / Self::SCALE
    }
}

fn take(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()))
}
