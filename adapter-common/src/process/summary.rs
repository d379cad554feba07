//! How a report displays: as one line, such as `timed out after 5s; SIGKILL was needed`.

use std::fmt;
use std::time::Duration;

use unwedge_core::run::ProcessInfo;
use unwedge_core::show_duration;

use super::{Outcome, Report};

/// A shorter silence before a stop is not worth telling: the child may well have been making progress.
const NOTABLE_SILENCE: Duration = Duration::from_secs(1);

/// The units for a size with their lengths in bytes, from the largest down. Both kinds are here so
/// that a limit of `500MB` or of `512MiB` is shown as it was given.
const SIZE_UNITS: [(&str, u64); 5] = [
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
];

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_outcome(f)?;
        if f.alternate() {
            self.write_silence(f)?;
        }
        self.write_clean_up(f)?;
        if f.alternate() {
            self.write_processes(f)?;
        } else {
            self.write_kept_count(f)?;
        }
        if self.is_incomplete {
            write!(f, "; a scan for its processes is stuck, so others may still be running")?;
        }
        if self.shell_was_updated == Some(false) {
            write!(f, "; the shell is as it was before the command")?;
        }
        Ok(())
    }
}

impl Report {
    fn write_outcome(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A report that a test has built has no limits, so its duration is shown in their place.
        let timeout = self.limits.map(|limits| limits.timeout());
        let idle_timeout = self.limits.and_then(|limits| limits.idle_timeout());

        match self.outcome {
            Outcome::Exited | Outcome::Signaled => match (self.code, self.signal) {
                (Some(code), _) => write!(f, "exited with code {code}"),
                (None, Some(signal)) => write!(f, "killed by signal {signal}"),
                (None, None) => write!(f, "exited with an unknown status"),
            },
            Outcome::TimedOut => {
                write!(f, "timed out after {}", show_duration(timeout.unwrap_or(self.duration)))
            }
            Outcome::IdleTimedOut => {
                let silence = show_duration(idle_timeout.unwrap_or(self.duration));
                write!(f, "timed out after {silence} without output")
            }
            Outcome::Cancelled => write!(f, "cancelled after {}", show_duration(self.duration)),
            Outcome::MemoryExceeded => match self.max_memory {
                Some(limit) => write!(f, "exceeded its memory limit of {}", show_size(limit)),
                None => write!(f, "exceeded its memory limit"),
            },
        }
    }

    fn write_silence(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let was_cut_short = matches!(self.outcome, Outcome::TimedOut | Outcome::Cancelled);
        if was_cut_short && self.silent_for >= NOTABLE_SILENCE {
            write!(f, ", silent for {}", show_duration(self.silent_for))?;
        }
        Ok(())
    }

    /// Writes what it took to end the run's processes, unless the outcome already implies it: a run
    /// that is stopped always ends its descendants, and a memory limit always uses SIGKILL.
    fn write_clean_up(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if matches!(self.outcome, Outcome::Exited | Outcome::Signaled) {
            match self.descendants_ended {
                0 => {}
                1 => write!(f, "; ended 1 leftover process")?,
                count => write!(f, "; ended {count} leftover processes")?,
            }
        }
        if self.escalated && self.outcome != Outcome::MemoryExceeded {
            write!(f, "; SIGKILL was needed")?;
        }
        if !self.survivors.is_empty() {
            write!(f, "; could not end the pids {:?}", self.survivors)?;
        }
        Ok(())
    }

    fn write_kept_count(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kept.len() {
            0 => Ok(()),
            1 => write!(f, "; left 1 process running"),
            count => write!(f, "; left {count} processes running"),
        }
    }

    fn write_processes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let diagnosis = self.diagnosis.to_string();
        if !diagnosis.is_empty() {
            write!(f, "; {diagnosis}")?;
        }

        if !self.kept.is_empty() {
            write!(f, "; left running: {}", ProcessInfo::show_list(&self.kept))?;
        }
        Ok(())
    }
}

/// Shows a size in the largest unit of which it is a whole number.
fn show_size(bytes: u64) -> String {
    for (name, unit) in SIZE_UNITS {
        if bytes >= unit && bytes.is_multiple_of(unit) {
            return format!("{}{name}", bytes / unit);
        }
    }
    format!("{bytes} bytes")
}
