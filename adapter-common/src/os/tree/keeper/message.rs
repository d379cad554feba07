//! [`Message`]: what a host tells its keeper, and how that is encoded.
//!
//! Both ends are the same program, so the format needs no version. A message is a fixed number of
//! 64-bit words in this machine's byte order. A value that is absent is 0.

use std::collections::BTreeMap;

use rustix::process::Pid;
use unwedge_core::run::Reach;
use unwedge_core::run::internal::Pipe;

use crate::os::tree::pids::{from_number, to_core};
use crate::os::tree::record::{Origin, RunRecord, StartTime};
use crate::os::tree::{Mark, SystemKind};

/// The position of each word in a message.
mod word {
    pub(super) const MARK: usize = 0;
    pub(super) const FLAGS: usize = 1;
    pub(super) const HOST_SESSION: usize = 2;
    pub(super) const CHILD: usize = 3;
    pub(super) const START_TICKS: usize = 4;
    pub(super) const START_FREED_PIDS: usize = 5;
    pub(super) const STDOUT_DEVICE: usize = 6;
    pub(super) const STDOUT_INODE: usize = 7;
    pub(super) const STDERR_DEVICE: usize = 8;
    pub(super) const STDERR_INODE: usize = 9;
    pub(super) const COUNT: usize = 10;
}

/// The bits of the flags word.
mod flag {
    /// Set in a `Watch` message, and clear in a `Forget` message.
    pub(super) const WATCH: u64 = 1 << 0;
    /// Set for `SystemKind::Portable`, and clear for `SystemKind::Native`.
    pub(super) const PORTABLE: u64 = 1 << 1;
    pub(super) const HAS_TERMINAL: u64 = 1 << 2;
    /// Set if the run's daemons end with it (`Reach::All`), and clear if not (`Reach::Attached`).
    pub(super) const REACH_ALL: u64 = 1 << 3;
    pub(super) const CHILD_IS_REAPED: u64 = 1 << 4;
    pub(super) const EXIT_SPARES_DAEMONS: u64 = 1 << 5;
}

type Words = [u64; word::COUNT];

/// What a host tells its keeper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Message {
    /// There is a new run, or a run's record has changed.
    Watch(RunRecord),
    /// The run with this mark is no longer to be ended with the host.
    Forget(Mark),
}

impl Message {
    /// The length of every encoded message, in bytes.
    pub(super) const SIZE: usize = size_of::<Words>();

    /// Updates a list of open runs. The host and the keeper each keep one.
    pub(super) fn apply_to(self, runs: &mut BTreeMap<Mark, RunRecord>) {
        match self {
            Self::Watch(record) => runs.insert(record.origin.mark, record),
            Self::Forget(mark) => runs.remove(&mark),
        };
    }

    pub(super) fn encode(self) -> Vec<u8> {
        let words = match self {
            Self::Watch(record) => encode_record(&record),
            Self::Forget(mark) => {
                let mut words = Words::default();
                words[word::MARK] = mark.bits();
                words
            }
        };
        words.into_iter().flat_map(u64::to_ne_bytes).collect()
    }

    /// Returns `None` for bytes that no host can have sent.
    pub(super) fn decode(bytes: &[u8; Self::SIZE]) -> Option<Self> {
        let (chunks, _) = bytes.as_chunks();
        let words: Words = std::array::from_fn(|index| u64::from_ne_bytes(chunks[index]));

        let mark = Mark::from_bits(words[word::MARK])?;
        if words[word::FLAGS] & flag::WATCH == 0 {
            return Some(Self::Forget(mark));
        }
        Some(Self::Watch(decode_record(mark, &words)))
    }
}

fn encode_record(record: &RunRecord) -> Words {
    let mut words = Words::default();
    words[word::FLAGS] = encode_flags(record);

    let origin = record.origin;
    words[word::MARK] = origin.mark.bits();
    words[word::HOST_SESSION] = encode_pid(origin.host_session);
    words[word::CHILD] = encode_pid(origin.child);
    words[word::START_TICKS] = origin.start.ticks;
    words[word::START_FREED_PIDS] = origin.start.freed_pids.unwrap_or(0);

    let [stdout, stderr] = record.pipes.map(EncodedPipe::new);
    words[word::STDOUT_DEVICE] = stdout.device;
    words[word::STDOUT_INODE] = stdout.inode;
    words[word::STDERR_DEVICE] = stderr.device;
    words[word::STDERR_INODE] = stderr.inode;
    words
}

fn encode_flags(record: &RunRecord) -> u64 {
    let bit_if = |is_set: bool, bit: u64| if is_set { bit } else { 0 };
    flag::WATCH
        | bit_if(record.system == SystemKind::Portable, flag::PORTABLE)
        | bit_if(record.has_terminal, flag::HAS_TERMINAL)
        | bit_if(record.reach == Reach::All, flag::REACH_ALL)
        | bit_if(record.child_is_reaped, flag::CHILD_IS_REAPED)
        | bit_if(record.exit_spares_daemons, flag::EXIT_SPARES_DAEMONS)
}

fn decode_record(mark: Mark, words: &Words) -> RunRecord {
    let freed_pids = match words[word::START_FREED_PIDS] {
        0 => None,
        count => Some(count),
    };
    let origin = Origin {
        start: StartTime { ticks: words[word::START_TICKS], freed_pids },
        mark,
        host_session: decode_pid(words[word::HOST_SESSION]),
        child: decode_pid(words[word::CHILD]),
    };
    let stdout =
        EncodedPipe { device: words[word::STDOUT_DEVICE], inode: words[word::STDOUT_INODE] };
    let stderr =
        EncodedPipe { device: words[word::STDERR_DEVICE], inode: words[word::STDERR_INODE] };

    let is_set = |bit: u64| words[word::FLAGS] & bit != 0;
    RunRecord {
        system: if is_set(flag::PORTABLE) { SystemKind::Portable } else { SystemKind::Native },
        origin,
        pipes: [stdout.decode(), stderr.decode()],
        has_terminal: is_set(flag::HAS_TERMINAL),
        reach: if is_set(flag::REACH_ALL) { Reach::All } else { Reach::Attached },
        exit_spares_daemons: is_set(flag::EXIT_SPARES_DAEMONS),
        child_is_reaped: is_set(flag::CHILD_IS_REAPED),
    }
}

fn encode_pid(pid: Option<Pid>) -> u64 {
    match pid {
        Some(pid) => u64::from(to_core(pid).0),
        None => 0,
    }
}

fn decode_pid(word: u64) -> Option<Pid> {
    from_number(u32::try_from(word).ok()?)
}

/// An `Option<Pipe>` as two words. No real device or inode is 0, so a 0 marks the other cases.
struct EncodedPipe {
    device: u64,
    inode: u64,
}

impl EncodedPipe {
    fn new(pipe: Option<Pipe>) -> Self {
        match pipe {
            None => Self { device: 0, inode: 0 },
            Some(Pipe::Unnamed(inode)) => Self { device: 0, inode },
            Some(Pipe::Terminal(device, inode)) => Self { device, inode },
        }
    }

    fn decode(self) -> Option<Pipe> {
        match self {
            Self { device: 0, inode: 0 } => None,
            Self { device: 0, inode } => Some(Pipe::Unnamed(inode)),
            Self { device, inode } => Some(Pipe::Terminal(device, inode)),
        }
    }
}
