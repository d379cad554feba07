//! Ids in a form that can be compared.

use alloc::string::{String, ToString};

use unwedge_protocol::frame::{Raw, Text};

/// A request id, a progress token or the id of an MCP task, as canonical JSON text.
///
/// A peer parses an id and writes it out again, so it may return `1` for `1.0`, or `"é"` for
/// `"\u00e9"`. Such spellings give equal `Id`s.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub String);

impl Id {
    pub fn of(raw: Raw<'_>) -> Self {
        if let Ok(text) = Text::try_from(raw) {
            return Self(text.respelled().into());
        }
        // A plain integer is left as it is, since a float would round a large one. So is a
        // number too large for a float, which would otherwise be spelled `inf`.
        if raw.0.contains(['.', 'e', 'E'])
            && let Ok(number) = raw.0.parse::<f64>()
            && number.is_finite()
        {
            return Self(number.to_string());
        }
        Self(raw.0.into())
    }

    /// For a string that spells an integer, the id that is that integer. Clients accept a response
    /// with the id `"7"` for their request 7.
    pub fn as_number(&self) -> Option<Self> {
        let digits = self.0.strip_prefix('"')?.strip_suffix('"')?;
        let is_integer = digits.parse::<i64>().is_ok();
        if is_integer { Some(Self(digits.into())) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_stays_valid_json_however_it_is_spelled() {
        assert_eq!(Id::of(Raw("1.0e1")).0, "10");
        assert_eq!(Id::of(Raw("1e999")).0, "1e999");
    }
}
