//! What can happen to a set of sessions.

use super::Oracle;

/// A place that one session at a time holds. It keeps its last holder's id while it is empty.
pub type Seat = usize;
/// An admitted wait, counted from zero. It may have ended.
pub type WaitNo = usize;
/// Fake time.
pub type Ticks = u64;

/// One step of a schedule. Any seat and any wait may be named, rightly or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are the arguments of the ledger's commands")]
pub enum Action {
    /// A new session takes the seat, if it is empty.
    Join { seat: Seat },
    /// The session leaves for good.
    Leave { seat: Seat },
    /// The session gets a new connection. With `spare`, the waits on it go on.
    Reconnect { seat: Seat, spare: bool },
    /// An ask.
    Ask { from: Seat, to: Seat, timeout: Ticks },
    /// A declared wait.
    Declare { from: Seat, to: Seat },
    /// A reply.
    Reply { by: Seat, wait: WaitNo },
    /// A reply that is an ask too.
    ReplyAndAsk { by: Seat, wait: WaitNo, timeout: Ticks },
    /// A wait is withdrawn.
    Cancel { by: Seat, wait: WaitNo },
    /// An ask stops blocking its asker.
    Release { by: Seat, wait: WaitNo },
    /// Time passes, and the timer does not fire.
    Advance { ticks: Ticks },
    /// The timer fires, whether or not anything is due.
    Timer,
}

impl Action {
    /// Reads any four bytes as an action. Uniform choices would seldom name an open wait or close
    /// a long cycle, so the bytes choose among what `oracle` makes interesting.
    pub fn decode([kind, first, second, detail]: [u8; 4], oracle: &Oracle) -> Self {
        let (first, second, seats) = (usize::from(first), usize::from(second), oracle.seats());
        let (seat, other) = (first % seats, second % seats);
        let timeout = [0, 1, 2, 5, 20, 50, 50, 100][usize::from(detail % 8)];
        let (stale, stranger) = (detail / 8 % 4 == 0, detail / 32 == 0);

        let open = choose(oracle.open(), first);
        let named = match open {
            Some(open) if !stale => Some((open.number, open.from, open.to)),
            _ => first.checked_rem(oracle.admitted()).map(|wait| {
                let (from, to) = oracle.ends(wait);
                (wait, from, to)
            }),
        };
        let named = named.map(|(wait, from, to)| match stranger {
            true => (wait, other, other),
            false => (wait, from, to),
        });
        match (kind % 32, named) {
            (0..=1, _) => {
                let empty: Vec<_> = (0..seats).filter(|&seat| !oracle.is_present(seat)).collect();
                Self::Join { seat: choose(&empty, first).copied().unwrap_or(seat) }
            }
            (2, _) => Self::Leave { seat },
            (3, _) => Self::Reconnect { seat, spare: detail % 2 == 0 },
            (4..=5, _) => Self::Advance { ticks: Ticks::from(detail % 4) + 1 },
            (6, _) => Self::Timer,
            (7..=8, _) => Self::Declare { from: seat, to: other },
            (9..=10, Some((wait, _, by))) => Self::Reply { by, wait },
            (11..=12, Some((wait, _, by))) => Self::ReplyAndAsk { by, wait, timeout },
            (13, Some((wait, by, _))) => Self::Cancel { by, wait },
            (14..=15, Some((wait, by, _))) => Self::Release { by, wait },
            (16..=19, _) => {
                let reach = oracle.closure(None);
                let behind: Vec<_> = (0..seats).filter(|&at| reach[at] >> seat & 1 == 1).collect();
                let to = choose(&behind, second).copied().unwrap_or(other);
                Self::Ask { from: seat, to, timeout }
            }
            (20..=25, _) => {
                let from = oracle.open().last().map_or(seat, |newest| newest.to);
                Self::Ask { from, to: other, timeout }
            }
            _ => Self::Ask { from: seat, to: other, timeout },
        }
    }
}

fn choose<T>(items: &[T], index: usize) -> Option<&T> {
    items.get(index.checked_rem(items.len())?)
}
