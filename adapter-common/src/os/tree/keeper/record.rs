//! `Record`: what a keeper knows of a run, and the messages that tell it.

use rustix::process::Pid;
use unwedge_core::run::Reach;
use unwedge_core::run::internal::{Pipe, Roots};

use crate::os::tree::mark::Mark;
use crate::os::tree::system::{Origin, Start, SystemKind, to_core};

/// All that it takes to find a run's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::os::tree) struct Record {
    pub system: SystemKind,
    pub origin: Origin,
    pub pipes: [Option<Pipe>; 2],
    /// Whether the child leads the session of a terminal of its own.
    pub has_terminal: bool,
    pub reach: Reach,
    /// Whether the reach shrinks if the child exits now, since that would be by itself.
    pub exit_spares_daemons: bool,
    pub is_reaped: bool,
}

impl Record {
    /// `group` is the child's pid, for as long as that number can be trusted.
    pub fn roots(&self, group: Option<Pid>) -> Roots {
        let group = group.map(to_core);
        Roots {
            group,
            session: if self.has_terminal { group } else { None },
            pipes: self.pipes.into_iter().flatten().collect(),
            known: Vec::new(),
        }
    }
}

/// Both ends are the same program, so a message is a row of words in this machine's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Message {
    /// A new run, or the new state of one.
    Watch(Record),
    Forget(Mark),
}

const WORDS: usize = 10;

const WATCH: u64 = 1 << 0;
const PORTABLE: u64 = 1 << 1;
const TERMINAL: u64 = 1 << 2;
const ALL: u64 = 1 << 3;
const REAPED: u64 = 1 << 4;
const EXIT_SPARES: u64 = 1 << 5;

impl Message {
    pub(super) const SIZE: usize = WORDS * 8;

    pub(super) fn encode(self) -> Vec<u8> {
        let words: [u64; WORDS] = match self {
            Self::Forget(mark) => [mark.bits(), 0, 0, 0, 0, 0, 0, 0, 0, 0],
            Self::Watch(record) => {
                let flag = |flag, is_set| if is_set { flag } else { 0 };
                let flags = WATCH
                    | flag(PORTABLE, record.system == SystemKind::Portable)
                    | flag(TERMINAL, record.has_terminal)
                    | flag(ALL, record.reach == Reach::All)
                    | flag(REAPED, record.is_reaped)
                    | flag(EXIT_SPARES, record.exit_spares_daemons);
                let Origin { start: Start { ticks, forks }, mark, session, child } = record.origin;
                let [session, child] =
                    [session, child].map(|pid| pid.map_or(0, |pid| to_core(pid).0.into()));
                let forks = forks.unwrap_or(0);
                let [out, err] = record.pipes.map(encode_pipe);
                [mark.bits(), flags, session, child, ticks, forks, out.0, out.1, err.0, err.1]
            }
        };
        words.into_iter().flat_map(u64::to_ne_bytes).collect()
    }

    /// `None` for bytes that no host has sent.
    pub(super) fn decode(bytes: &[u8; Self::SIZE]) -> Option<Self> {
        let (words, _) = bytes.as_chunks();
        let words: [u64; WORDS] = std::array::from_fn(|index| u64::from_ne_bytes(words[index]));
        let [
            mark,
            flags,
            session,
            child,
            ticks,
            forks,
            out_device,
            out_inode,
            err_device,
            err_inode,
        ] = words;
        let mark = Mark::from_bits(mark)?;
        if flags & WATCH == 0 {
            return Some(Self::Forget(mark));
        }
        let start = Start { ticks, forks: Some(forks).filter(|count| *count > 0) };
        Some(Self::Watch(Record {
            system: if flags & PORTABLE == 0 { SystemKind::Native } else { SystemKind::Portable },
            origin: Origin { start, mark, session: decode_pid(session), child: decode_pid(child) },
            pipes: [decode_pipe(out_device, out_inode), decode_pipe(err_device, err_inode)],
            has_terminal: flags & TERMINAL != 0,
            reach: if flags & ALL == 0 { Reach::Attached } else { Reach::All },
            exit_spares_daemons: flags & EXIT_SPARES != 0,
            is_reaped: flags & REAPED != 0,
        }))
    }
}

fn decode_pid(word: u64) -> Option<Pid> {
    Pid::from_raw(word.try_into().ok()?)
}

/// A device and an inode, neither of which is ever 0.
fn encode_pipe(pipe: Option<Pipe>) -> (u64, u64) {
    match pipe {
        None => (0, 0),
        Some(Pipe::Unnamed(inode)) => (0, inode),
        Some(Pipe::Terminal(device, inode)) => (device, inode),
    }
}

fn decode_pipe(device: u64, inode: u64) -> Option<Pipe> {
    match (device, inode) {
        (0, 0) => None,
        (0, inode) => Some(Pipe::Unnamed(inode)),
        (device, inode) => Some(Pipe::Terminal(device, inode)),
    }
}
