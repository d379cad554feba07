//! [`Choices`]: a schedule, which says when the processes move, and how.
//!
//! The processes get a *chance* to move before each of the tracker's system calls.

/// The bounds of a schedule that is read from bytes.
const MAX_MOVES_FROM_BYTES: usize = 24;
const MAX_SKIPPED_FROM_BYTES: u8 = 12;

/// One planned move.
#[derive(Clone, Copy, Debug, Default)]
struct Choice {
    /// How many chances are passed up before the move.
    skipped: usize,
    /// The move's index among those that are possible then.
    index: usize,
}

/// A schedule, and how far it has been played.
#[derive(Debug, Default)]
pub(super) struct Choices {
    planned: Vec<Choice>,
    /// For each move that has been made, how many were possible.
    widths: Vec<usize>,
    chances_since_move: usize,
    /// The most moves that [`Self::following`] plans.
    max_moves: usize,
}

impl Choices {
    /// The first schedule in the order of [`Self::following`], which has no move at all.
    pub(super) fn first(max_moves: usize) -> Self {
        Self { max_moves, ..Self::default() }
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let to_choice = |&[skipped, index]: &[u8; 2]| Choice {
            skipped: (skipped % MAX_SKIPPED_FROM_BYTES).into(),
            index: index.into(),
        };
        let (pairs, _) = bytes.as_chunks();
        let planned = pairs.iter().take(MAX_MOVES_FROM_BYTES).map(to_choice).collect();
        Self { planned, ..Self::default() }
    }

    /// Takes a chance to move, and picks one of the `possible` moves or none.
    pub(super) fn pick<T: Copy>(&mut self, possible: impl FnOnce() -> Vec<T>) -> Option<T> {
        self.chances_since_move += 1;
        let next = self.planned.get(self.widths.len())?;
        if self.chances_since_move <= next.skipped {
            return None;
        }

        let possible = possible();
        self.widths.push(possible.len());
        self.chances_since_move = 0;
        if possible.is_empty() { None } else { Some(possible[next.index % possible.len()]) }
    }

    /// The schedule that follows this one, depth first. This one must have been played.
    pub(super) fn following(self) -> Option<Self> {
        let Self { mut planned, widths, max_moves, .. } = self;
        if widths.len() < planned.len() {
            // The run ended before the last move's chance came.
            planned.pop();
        } else if planned.len() < max_moves {
            planned.push(Choice::default());
            return Some(Self { planned, ..Self::first(max_moves) });
        }

        let mut last = planned.pop()?;
        last.index += 1;
        if last.index >= widths[planned.len()] {
            last = Choice { skipped: last.skipped + 1, index: 0 };
        }
        planned.push(last);
        Some(Self { planned, ..Self::first(max_moves) })
    }
}
