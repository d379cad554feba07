//! `Choices`: when the processes move, and how.

/// A move comes after so many chances were passed up, and is that one of those that are possible.
#[derive(Clone, Copy, Debug)]
struct Choice {
    after: usize,
    which: usize,
}

#[derive(Debug, Default)]
pub(super) struct Choices {
    planned: Vec<Choice>,
    /// For each that was made, how many moves were possible.
    widths: Vec<usize>,
    /// The chances since the last move.
    passed: usize,
    most: usize,
}

impl Choices {
    /// The first in the order of [`Self::following`]: no move at all.
    pub(super) fn first(most: usize) -> Self {
        Self { most, ..Self::default() }
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let choice =
            |&[after, which]: &[u8; 2]| Choice { after: (after % 12).into(), which: which.into() };
        Self {
            planned: bytes.as_chunks().0.iter().take(24).map(choice).collect(),
            ..Self::default()
        }
    }

    /// Takes a chance to move, and picks one of the `possible` moves or none.
    pub(super) fn pick<T: Copy>(&mut self, possible: impl FnOnce() -> Vec<T>) -> Option<T> {
        self.passed += 1;
        let next = self.planned.get(self.widths.len()).filter(|next| self.passed > next.after)?;
        let possible = possible();
        self.widths.push(possible.len());
        self.passed = 0;
        possible.get(next.which.checked_rem(possible.len())?).copied()
    }

    /// The plan that follows one which has been played, depth first.
    pub(super) fn following(self) -> Option<Self> {
        let Self { mut planned, widths, most, .. } = self;
        if widths.len() < planned.len() {
            // The run ended before that move's chance.
            planned.pop();
        } else if planned.len() < most {
            planned.push(Choice { after: 0, which: 0 });
            return Some(Self { planned, ..Self::first(most) });
        }
        let width = widths[planned.len().checked_sub(1)?];
        let last = planned.last_mut()?;
        last.which += 1;
        if last.which >= width {
            *last = Choice { after: last.after + 1, which: 0 };
        }
        Some(Self { planned, ..Self::first(most) })
    }
}
