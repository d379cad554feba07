//! Parsing and display of durations and sizes.

use alloc::format;
use alloc::string::String;
use core::iter;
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

// Units of time, in nanoseconds.
const MILLI: u128 = 1_000_000;
const SECOND: u128 = 1_000 * MILLI;

/// Parses `500ms`, `1.5s`, `2 min` or `1h30m`, in any letter case. A bare number is seconds.
///
/// ```
/// # use core::time::Duration;
/// assert_eq!(unwedge_core::parse_duration("1m 30s"), Ok(Duration::from_secs(90)));
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, ParseError> {
    read_duration(text, SECOND)
        .map_err(|reason| ParseError { reason, examples: "500ms, 1.5s or 1h30m" })
}

/// As [`parse_duration`], but a bare number is milliseconds.
pub fn parse_millis(text: &str) -> Result<Duration, ParseError> {
    read_duration(text, MILLI).map_err(|reason| ParseError { reason, examples: "30000 or 30s" })
}

/// Parses `4096`, `64k`, `1 MB` or `1MiB`, in any letter case, to bytes.
///
/// As in GNU tools, `k` and `KiB` are 1,024 and `kB` is 1,000; likewise for `M`, `G` and `T`.
pub fn parse_size(text: &str) -> Result<u64, ParseError> {
    read_size(text).map_err(|reason| ParseError { reason, examples: "4096, 64k or 1MiB" })
}

/// Writes a duration short enough for a message, in a form that [`parse_duration`] reads. It rounds
/// down, as in `250ms`, `1.5s`, `2m5s` and `1h30m`.
pub fn show_duration(span: Duration) -> String {
    let seconds = span.as_secs();
    let millis = span.subsec_millis();
    match seconds {
        0 => format!("{millis}ms"),
        1..60 if millis < 100 => format!("{seconds}s"),
        1..60 => format!("{seconds}.{}s", millis / 100),
        60..3600 => show_two_units(seconds / 60, "m", seconds % 60, "s"),
        _ => show_two_units(seconds / 3600, "h", seconds % 3600 / 60, "m"),
    }
}

/// Such as `1h30m`, or `1h` if the smaller part is zero.
fn show_two_units(large: u64, large_unit: &str, small: u64, small_unit: &str) -> String {
    if small == 0 {
        format!("{large}{large_unit}")
    } else {
        format!("{large}{large_unit}{small}{small_unit}")
    }
}

/// Adds up one or more terms, such as `1h` and `30m`. A number that stands alone is in `default_unit`.
fn read_duration(text: &str, default_unit: u128) -> Result<Duration, Reason> {
    let (first, mut rest) = Term::read(text)?;
    let mut nanos = if first.unit.is_empty() && rest.is_empty() {
        first.times(default_unit)
    } else {
        first.times(nanos_in(&first.unit)?)
    };
    while !rest.is_empty() {
        let (term, after) = Term::read(rest)?;
        nanos = nanos.saturating_add(term.times(nanos_in(&term.unit)?));
        rest = after;
    }
    let nanos = u64::try_from(nanos).map_err(|_| Reason::TooLarge)?;
    Ok(Duration::from_nanos(nanos))
}

fn nanos_in(unit: &str) -> Result<u128, Reason> {
    match unit {
        "" => Err(Reason::NoUnit),
        "ns" => Ok(1),
        "us" | "µs" => Ok(1_000),
        "ms" | "msec" | "msecs" | "millis" | "millisecond" | "milliseconds" => Ok(MILLI),
        "s" | "sec" | "secs" | "second" | "seconds" => Ok(SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => Ok(60 * SECOND),
        "h" | "hr" | "hrs" | "hour" | "hours" => Ok(3_600 * SECOND),
        "d" | "day" | "days" => Ok(86_400 * SECOND),
        _ => Err(Reason::Unit(unit.into())),
    }
}

fn read_size(text: &str) -> Result<u64, Reason> {
    let (term, rest) = Term::read(text)?;
    // A size has only one term, so all that follows the number counts as its unit, as in `1k500`.
    if !rest.is_empty() {
        return Err(Reason::Unit(term.unit + rest));
    }
    let unit = bytes_in(&term.unit)?;
    // `1.5` bytes can only be a mistake, while `0.1k` is a fair size, and is rounded down to 102.
    if unit == 1 && term.fraction != 0 {
        return Err(Reason::Fraction);
    }
    u64::try_from(term.times(unit)).map_err(|_| Reason::TooLarge)
}

fn bytes_in(unit: &str) -> Result<u128, Reason> {
    match unit {
        "" | "b" | "byte" | "bytes" => Ok(1),
        "k" | "ki" | "kib" => Ok(1 << 10),
        "m" | "mi" | "mib" => Ok(1 << 20),
        "g" | "gi" | "gib" => Ok(1 << 30),
        "t" | "ti" | "tib" => Ok(1 << 40),
        "kb" => Ok(1_000),
        "mb" => Ok(1_000_000),
        "gb" => Ok(1_000_000_000),
        "tb" => Ok(1_000_000_000_000),
        _ => Err(Reason::Unit(unit.into())),
    }
}

/// A decimal number and the word after it, such as `1.5 min`. It is held in integers, since a float
/// would make `0.1s` inexact.
struct Term {
    /// The part before the point.
    whole: u64,
    /// The part after the point, in units of `1 / Self::SCALE`.
    fraction: u128,
    /// In lower case. It may be empty.
    unit: String,
}

impl Term {
    /// How many digits after the point count. That is finer than a nanosecond of a day or a byte of
    /// a TiB, and [`Self::times`] still fits in a `u128`.
    const DECIMALS: usize = 18;
    const SCALE: u128 = 10_u128.pow(Self::DECIMALS as u32);

    /// Reads the term with which `text` begins, and returns it with the rest of the text.
    fn read(text: &str) -> Result<(Self, &str), Reason> {
        let text = text.trim();
        let (whole_digits, rest) = split_while(text, |c| c.is_ascii_digit());
        let (decimals, rest) = match rest.strip_prefix('.') {
            Some(after_point) => split_while(after_point, |c| c.is_ascii_digit()),
            None => ("", rest),
        };
        if whole_digits.is_empty() && decimals.is_empty() {
            return Err(if text.starts_with('-') { Reason::Negative } else { Reason::NoNumber });
        }
        if rest.starts_with(',') {
            return Err(Reason::Comma);
        }
        let (unit, rest) = split_while(rest.trim_start(), char::is_alphabetic);

        let whole = match whole_digits {
            "" => 0,
            digits => digits.parse().map_err(|_| Reason::TooLarge)?,
        };
        let mut fraction = 0;
        for digit in decimals.bytes().chain(iter::repeat(b'0')).take(Self::DECIMALS) {
            fraction = fraction * 10 + u128::from(digit - b'0');
        }
        Ok((Self { whole, fraction, unit: unit.to_lowercase() }, rest.trim_start()))
    }

    /// The number times `unit`, rounded down.
    fn times(&self, unit: u128) -> u128 {
        u128::from(self.whole) * unit + self.fraction * unit / Self::SCALE
    }
}

/// Splits `text` before the first character that is not `wanted`.
fn split_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    let end = text.find(|c| !wanted(c)).unwrap_or(text.len());
    text.split_at(end)
}
