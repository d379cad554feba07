//! Decides which conversations a server has, and the suffixes of their names. It has no clock
//! and no I/O.
//!
//! A client that shares a server among its windows gives each tool call the id of a *thread*, which
//! stands for the window. The first thread to call takes over the *primary* conversation, which
//! was opened at start-up and has the server's plain name. Each further thread gets a conversation
//! whose name has a suffix, as in `codex-7f3a`.
//!
//! No client says when a window closes, so a conversation is removed once it has been idle for
//! long, or when a new one needs its room. It is opened again if its thread calls again.

use std::time::Duration;

use tokio::time::Instant;

/// Each conversation holds a connection to the broker, so their number is limited. The limit is a
/// generous guess at how many windows a user has open.
pub const MAX_CONVERSATIONS: usize = 64;
/// How many characters of a thread's id a name's suffix may have. The shortest that is free is
/// used. Four are easy to type, and twelve are the whole last group of a UUID.
const SUFFIX_LENGTHS: std::ops::RangeInclusive<usize> = 4..=12;

/// The conversations of a server, each of type `T`.
///
/// # Invariants
///
/// - There is at least one entry, and at most [`MAX_CONVERSATIONS`].
/// - No two entries have the same thread, or the same suffix when letter case is ignored.
/// - Only the primary conversation has an empty suffix.
#[derive(Debug)]
pub struct Roster<T> {
    /// The thread that has taken over the primary conversation.
    primary_thread: Option<String>,
    /// The oldest first.
    entries: Vec<Entry<T>>,
}

#[derive(Debug)]
struct Entry<T> {
    /// `None` for the primary conversation.
    thread: Option<String>,
    /// What follows the server's name in the name of the conversation's session.
    suffix: String,
    last_active: Instant,
    conversation: T,
}

/// The result of [`Roster::find_or_open`].
#[derive(Debug)]
pub struct Found<T> {
    pub conversation: T,
    /// The conversation that was removed to make room, which the caller must close.
    pub evicted: Option<T>,
}

/// There is no room for another conversation, as all are busy.
#[derive(Debug, PartialEq)]
pub struct RosterFull;

impl<T: Clone> Roster<T> {
    pub fn new(primary: T, now: Instant) -> Self {
        let entry =
            Entry { thread: None, suffix: String::new(), last_active: now, conversation: primary };
        Self { primary_thread: None, entries: vec![entry] }
    }

    /// The conversations, the oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|entry| &entry.conversation)
    }

    /// Finds the conversation for a tool call from `thread`, or creates it with `open`, which is
    /// given the suffix of its name. A tool call with no thread belongs to the primary
    /// conversation.
    pub fn find_or_open(
        &mut self,
        now: Instant,
        thread: Option<&str>,
        is_busy: impl Fn(&T) -> bool,
        open: impl FnOnce(&str) -> T,
    ) -> Result<Found<T>, RosterFull> {
        // The first thread to call takes over the primary conversation. That entry is kept under
        // the thread `None`, so from here on `None` stands for the primary thread too.
        if self.primary_thread.is_none() {
            self.primary_thread = thread.map(str::to_owned);
        }
        let thread = if thread == self.primary_thread.as_deref() { None } else { thread };

        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.thread.as_deref() == thread)
        {
            entry.last_active = now;
            return Ok(Found { conversation: entry.conversation.clone(), evicted: None });
        }

        let evicted = if self.entries.len() == MAX_CONVERSATIONS {
            Some(self.evict_longest_idle(is_busy)?)
        } else {
            None
        };
        let suffix = match thread {
            Some(thread) => self.free_suffix(thread),
            None => String::new(),
        };
        let conversation = open(&suffix);
        self.entries.push(Entry {
            thread: thread.map(str::to_owned),
            suffix,
            last_active: now,
            conversation: conversation.clone(),
        });
        debug_assert!(self.entries.len() <= MAX_CONVERSATIONS);
        Ok(Found { conversation, evicted })
    }

    /// Removes and returns the conversations that have been idle for their `idle_timeout`.
    ///
    /// The conversation that was active last is never removed: if every window had closed, the
    /// client would have ended the server.
    pub fn expire(
        &mut self,
        now: Instant,
        is_busy: impl Fn(&T) -> bool,
        idle_timeout: impl Fn(&T) -> Duration,
    ) -> Vec<T> {
        for entry in &mut self.entries {
            if is_busy(&entry.conversation) {
                entry.last_active = now;
            }
        }

        let latest = self.entries.iter().map(|entry| entry.last_active).max().unwrap_or(now);
        let has_expired = |entry: &mut Entry<T>| {
            entry.last_active < latest
                && now - entry.last_active >= idle_timeout(&entry.conversation)
        };
        let expired = self.entries.extract_if(.., has_expired);
        let expired = expired.map(|entry| entry.conversation).collect();
        debug_assert!(!self.entries.is_empty());
        expired
    }

    fn evict_longest_idle(&mut self, is_busy: impl Fn(&T) -> bool) -> Result<T, RosterFull> {
        let entries = self.entries.iter().enumerate();
        let idle = entries.filter(|(_, entry)| !is_busy(&entry.conversation));
        let (index, _) = idle.min_by_key(|(_, entry)| entry.last_active).ok_or(RosterFull)?;
        Ok(self.entries.remove(index).conversation)
    }

    /// A suffix that no conversation has. It is made from the end of the thread's id, since Codex's
    /// ids begin with the time, and so begin alike. If each length of that is taken, the suffix is
    /// a number. Letter case is ignored, as it is when a session is addressed by name.
    fn free_suffix(&self, thread: &str) -> String {
        let is_free = |suffix: &String| {
            !self.entries.iter().any(|entry| entry.suffix.eq_ignore_ascii_case(suffix))
        };

        let id: String = thread.chars().filter(char::is_ascii_alphanumeric).collect();
        if !id.is_empty() {
            for length in SUFFIX_LENGTHS {
                let suffix = format!("-{}", &id[id.len().saturating_sub(length)..]);
                if is_free(&suffix) {
                    return suffix;
                }
            }
        }

        let mut numbered = (2_u64..).map(|number| format!("-{number}"));
        numbered.find(is_free).expect("there are more numbers than conversations")
    }

    #[cfg(test)]
    fn assert_invariants(&self) {
        assert!((1..=MAX_CONVERSATIONS).contains(&self.entries.len()));
        for (index, entry) in self.entries.iter().enumerate() {
            assert_eq!(entry.thread.is_none(), entry.suffix.is_empty());
            for earlier in &self.entries[..index] {
                assert_ne!(entry.thread, earlier.thread);
                assert!(!entry.suffix.eq_ignore_ascii_case(&earlier.suffix));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn the_first_keeps_its_name_and_leaves_only_once_another_has_been_active() {
        let start = Instant::now();
        let mut roster = Roster::new("start-up".to_owned(), start);
        let enter = |roster: &mut Roster<String>, now, thread| {
            roster.find_or_open(now, thread, |_| false, str::to_owned).unwrap().conversation
        };
        assert_eq!(enter(&mut roster, start, Some("01-aaaa")), "start-up");
        assert!(roster.expire(start + HOUR * 9, |_| false, |_| HOUR).is_empty());
        assert_eq!(enter(&mut roster, start + HOUR, Some("01-bbbb")), "-bbbb");
        assert_eq!(enter(&mut roster, start + HOUR, Some("02-BBBB")), "-2BBBB");
        assert_eq!(roster.expire(start + HOUR, |_| false, |_| HOUR), ["start-up"]);
        assert_eq!(enter(&mut roster, start + HOUR, Some("01-aaaa")), "");
        assert_eq!(enter(&mut roster, start + HOUR, None), "");
    }

    #[derive(Clone)]
    struct Window {
        thread: String,
        suffix: String,
    }

    #[test]
    fn each_thread_has_one_conversation_with_a_name_of_its_own_until_it_is_idle() {
        let mut evictions = 0;
        let mut refusals = 0;
        for seed in 0..60 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut now = Instant::now();
            let mut roster = Roster::new(Window { thread: "first".into(), suffix: "".into() }, now);
            roster.find_or_open(now, Some("first"), |_| false, |_| unreachable!()).unwrap();
            let mut last_calls = BTreeMap::from([("first".to_owned(), now)]);
            let is_busy = |window: &Window| seed % 6 == 0 || window.thread.starts_with('a');

            for _ in 0..400 {
                now += Duration::from_secs(rng.u64(..=seed * 4));
                let thread: String =
                    (0..rng.usize(1..7)).map(|_| rng.choice(['a', 'A', '-']).unwrap()).collect();
                let open = |suffix: &str| Window { thread: thread.clone(), suffix: suffix.into() };
                match roster.find_or_open(now, Some(&thread), is_busy, open) {
                    Ok(found) => {
                        assert_eq!(found.conversation.thread, thread);
                        last_calls.insert(thread, now);
                        if let Some(evicted) = found.evicted {
                            assert!(!is_busy(&evicted));
                            last_calls.remove(&evicted.thread).unwrap();
                            evictions += 1;
                        }
                    }
                    Err(RosterFull) => {
                        assert!(
                            last_calls.len() == MAX_CONVERSATIONS && roster.iter().all(is_busy)
                        );
                        refusals += 1;
                    }
                }
                for expired in roster.expire(now, is_busy, |_| HOUR) {
                    assert!(!is_busy(&expired));
                    assert!(now - last_calls.remove(&expired.thread).unwrap() >= HOUR);
                }

                roster.assert_invariants();
                for window in roster.iter() {
                    assert!(is_busy(window) || now - last_calls[&window.thread] < HOUR);
                    assert!(window.suffix.is_empty() || window.suffix.starts_with('-'));
                }
                let suffixes: BTreeSet<_> =
                    roster.iter().map(|window| window.suffix.to_lowercase()).collect();
                assert_eq!(suffixes.len(), last_calls.len());
            }
        }
        assert!(evictions > 0 && refusals > 0);
    }
}
