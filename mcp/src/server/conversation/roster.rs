//! Decides which conversations a server has, and how their names end. It has no clock and no I/O.

use std::time::Duration;

use tokio::time::Instant;

pub const MAX_CONVERSATIONS: usize = 64;

#[derive(Debug)]
pub struct Roster<T> {
    /// The first conversation's thread, once it has called.
    first: Option<String>,
    entries: Vec<Entry<T>>,
}

#[derive(Debug)]
struct Entry<T> {
    /// `None` for the first.
    thread: Option<String>,
    /// What its name has after the server's.
    ending: String,
    active: Instant,
    value: T,
}

/// All places are taken by conversations that are at work.
#[derive(Debug, PartialEq)]
pub struct Full;

impl<T: Clone> Roster<T> {
    /// With the conversation that was made at start-up.
    pub fn new(value: T, now: Instant) -> Self {
        let entries = vec![Entry { thread: None, ending: String::new(), active: now, value }];
        Self { first: None, entries }
    }

    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|entry| &entry.value)
    }

    /// The conversation of a call, and the one that had to make room for it. A call that names no thread is
    /// the first one's. `open` is given the ending of a new one's name.
    pub fn enter(
        &mut self,
        now: Instant,
        thread: Option<&str>,
        is_busy: impl Fn(&T) -> bool,
        open: impl FnOnce(&str) -> T,
    ) -> Result<(T, Option<T>), Full> {
        let thread = thread.filter(|&id| self.first.get_or_insert_with(|| id.into()) != id);
        if let Some(entry) = self.entries.iter_mut().find(|it| it.thread.as_deref() == thread) {
            entry.active = now;
            return Ok((entry.value.clone(), None));
        }
        let mut displaced = None;
        if self.entries.len() == MAX_CONVERSATIONS {
            let idle = self.entries.iter().enumerate().filter(|(_, it)| !is_busy(&it.value));
            let (at, _) = idle.min_by_key(|(_, it)| it.active).ok_or(Full)?;
            displaced = Some(self.entries.remove(at).value);
        }
        let ending = thread.map(|id| self.ending_for(id)).unwrap_or_default();
        let value = open(&ending);
        self.entries.push(Entry {
            thread: thread.map(Into::into),
            ending,
            active: now,
            value: value.clone(),
        });
        Ok((value, displaced))
    }

    /// Removes those that have done nothing for their `patience`, since no client tells when a window closes.
    /// The last to have been active stays: the server would have ended if all had gone.
    pub fn expire(
        &mut self,
        now: Instant,
        is_busy: impl Fn(&T) -> bool,
        patience: impl Fn(&T) -> Duration,
    ) -> Vec<T> {
        self.entries.iter_mut().filter(|it| is_busy(&it.value)).for_each(|it| it.active = now);
        let last = self.entries.iter().map(|it| it.active).max();
        let has_gone =
            |it: &mut Entry<T>| Some(it.active) < last && now - it.active >= patience(&it.value);
        self.entries.extract_if(.., has_gone).map(|entry| entry.value).collect()
    }

    /// With the end of the thread's id, since Codex's ids begin with the time.
    fn ending_for(&self, thread: &str) -> String {
        let letters: String = thread.chars().filter(char::is_ascii_alphanumeric).collect();
        let ends = (4..=12).map(|count| letters[letters.len().saturating_sub(count)..].to_owned());
        let endings = ends
            .filter(|end| !end.is_empty())
            .chain((2..=MAX_CONVERSATIONS + 1).map(|count| count.to_string()));
        let mut names = endings.map(|ending| format!("-{ending}"));
        let is_free =
            |name: &String| !self.entries.iter().any(|it| it.ending.eq_ignore_ascii_case(name));
        names.find(is_free).unwrap_or_default()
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
        let enter = |roster: &mut Roster<String>, at, thread| {
            roster.enter(at, thread, |_| false, str::to_owned).unwrap().0
        };
        assert_eq!(enter(&mut roster, start, Some("01-aaaa")), "start-up");
        assert!(roster.expire(start + HOUR * 9, |_| false, |_| HOUR).is_empty());
        assert_eq!(enter(&mut roster, start + HOUR, Some("01-bbbb")), "-bbbb");
        assert_eq!(enter(&mut roster, start + HOUR, Some("02-BBBB")), "-2BBBB");
        assert_eq!(roster.expire(start + HOUR, |_| false, |_| HOUR), ["start-up"]);
        assert_eq!(enter(&mut roster, start + HOUR, Some("01-aaaa")), "");
        assert_eq!(enter(&mut roster, start + HOUR, None), "");
    }

    #[test]
    fn each_thread_has_one_conversation_with_a_name_of_its_own_until_it_is_idle() {
        let (mut displacements, mut refusals) = (0, 0);
        for seed in 0..60 {
            let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
            let mut roster = Roster::new(("first".to_owned(), String::new()), now);
            roster.enter(now, Some("first"), |_| false, |_| unreachable!()).unwrap();
            let mut model = BTreeMap::from([("first".to_owned(), now)]);
            let is_busy = |(thread, _): &(String, String)| seed % 6 == 0 || thread.starts_with('a');
            for _ in 0..400 {
                now += Duration::from_secs(rng.u64(..=seed * 4));
                let thread: String =
                    (0..rng.usize(1..7)).map(|_| rng.choice(['a', 'A', '-']).unwrap()).collect();
                match roster
                    .enter(now, Some(&thread), is_busy, |name| (thread.clone(), name.into()))
                {
                    Ok((entered, displaced)) => {
                        assert_eq!(entered.0, thread);
                        model.insert(thread, now);
                        displaced.inspect(|gone| {
                            assert!(!is_busy(gone) && model.remove(&gone.0).is_some());
                            displacements += 1;
                        });
                    }
                    Err(Full) => {
                        assert!(model.len() == MAX_CONVERSATIONS && roster.all().all(is_busy));
                        refusals += 1;
                    }
                }
                for gone in roster.expire(now, is_busy, |_| HOUR) {
                    assert!(!is_busy(&gone) && now - model.remove(&gone.0).unwrap() >= HOUR);
                }
                assert!(roster.all().all(|it| is_busy(it) || now - model[&it.0] < HOUR));
                let names = BTreeSet::from_iter(roster.all().map(|(_, name)| name.to_lowercase()));
                assert!(names.len() == model.len() && names.len() <= MAX_CONVERSATIONS);
                assert!(names.iter().all(|name| name.is_empty() || name.starts_with('-')));
            }
        }
        assert!(displacements > 0 && refusals > 0);
    }
}
