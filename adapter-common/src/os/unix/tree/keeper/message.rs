//! [`Message`]: what a host tells its keeper, and how that is encoded.
//!
//! Both ends are the same program, so the format needs no version. A message is a fixed number of
//! 64-bit words in this machine's byte order, and then a path if it has one. A value that is absent is 0.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::process::Pid;
use unwedge_core::run::Reach;
use unwedge_core::run::internal::Pipe;

use crate::os::tree::record::RunRecord;
use crate::os::tree::{Mark, SystemKind};
use crate::os::unix::tree::origin::{Origin, StartTime};
use crate::os::unix::tree::pids::{from_number, to_core};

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
    pub(super) const CHILD_UNIQUE_ID: usize = 10;
    pub(super) const PATH_LENGTH: usize = 11;
    pub(super) const COUNT: usize = 12;
}

/// The bits of the flags word.
mod flag {
    /// Set only in a `Watch` message.
    pub(super) const WATCH: u64 = 1 << 0;
    /// Set for `SystemKind::Portable`, and clear for `SystemKind::Native`.
    pub(super) const PORTABLE: u64 = 1 << 1;
    pub(super) const HAS_TERMINAL: u64 = 1 << 2;
    /// Set if the run's daemons end with it (`Reach::All`), and clear if not (`Reach::Attached`).
    pub(super) const REACH_ALL: u64 = 1 << 3;
    pub(super) const CHILD_IS_REAPED: u64 = 1 << 4;
    pub(super) const EXIT_SPARES_DAEMONS: u64 = 1 << 5;
    pub(super) const PIPE_IDS_ARE_FREE: u64 = 1 << 6;
}

type Words = [u64; word::COUNT];

/// What a host tells its keeper.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Message {
    /// There is a new run, or a run's record has changed.
    Watch(RunRecord),
    /// This folder is to be deleted when the host ends. The mark serves only to name it in `Forget`.
    Folder(Mark, PathBuf),
    /// The run or the folder with this mark is no longer the keeper's concern.
    Forget(Mark),
}

/// What a keeper is to clean up when its host ends. The host and the keeper each keep this list.
#[derive(Default)]
pub(super) struct Duties {
    pub(super) runs: BTreeMap<Mark, RunRecord>,
    pub(super) folders: BTreeMap<Mark, PathBuf>,
}

impl Duties {
    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.folders.is_empty()
    }

    pub(super) fn apply(&mut self, message: &Message) {
        match message {
            Message::Watch(record) => {
                self.runs.insert(record.origin.mark, *record);
            }
            Message::Folder(mark, path) => {
                self.folders.insert(*mark, path.clone());
            }
            Message::Forget(mark) => {
                self.runs.remove(mark);
                self.folders.remove(mark);
            }
        }
    }

    /// The messages that give a new keeper these duties.
    pub(super) fn messages(&self) -> impl Iterator<Item = Message> {
        let runs = self.runs.values().map(|record| Message::Watch(*record));
        let folders = self.folders.iter().map(|(mark, path)| Message::Folder(*mark, path.clone()));
        runs.chain(folders)
    }
}

impl Message {
    /// The length of a message without its path, in bytes.
    pub(super) const HEADER_SIZE: usize = size_of::<Words>();

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut words = Words::default();
        let mut path: &[u8] = &[];
        match self {
            Self::Watch(record) => words = encode_record(record),
            Self::Folder(mark, folder) => {
                path = folder.as_os_str().as_bytes();
                words[word::MARK] = mark.bits();
                words[word::PATH_LENGTH] = path.len() as u64;
            }
            Self::Forget(mark) => words[word::MARK] = mark.bits(),
        }
        words.into_iter().flat_map(u64::to_ne_bytes).chain(path.iter().copied()).collect()
    }

    /// Returns the first message in `bytes`, and the bytes after it. It is `None` until all of that message
    /// has arrived.
    pub(super) fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (header, rest) = bytes.split_first_chunk::<{ Self::HEADER_SIZE }>()?;
        let (chunks, _) = header.as_chunks();
        let words: Words = std::array::from_fn(|index| u64::from_ne_bytes(chunks[index]));
        let (path, rest) =
            rest.split_at_checked(usize::try_from(words[word::PATH_LENGTH]).ok()?)?;

        // Both ends are the same program, so the mark is always valid.
        let mark = Mark::from_bits(words[word::MARK])?;
        let message = if words[word::FLAGS] & flag::WATCH != 0 {
            Self::Watch(decode_record(mark, &words))
        } else if path.is_empty() {
            Self::Forget(mark)
        } else {
            Self::Folder(mark, OsStr::from_bytes(path).into())
        };
        Some((message, rest))
    }
}

fn encode_record(record: &RunRecord) -> Words {
    let mut words = Words::default();
    words[word::FLAGS] = encode_flags(record);

    let origin = record.origin;
    words[word::MARK] = origin.mark.bits();
    words[word::HOST_SESSION] = encode_pid(origin.host_session);
    words[word::CHILD] = encode_pid(origin.child);
    words[word::CHILD_UNIQUE_ID] = origin.child_unique_id.unwrap_or(0);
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
        | bit_if(record.pipe_ids_are_free, flag::PIPE_IDS_ARE_FREE)
        | bit_if(record.child_is_reaped, flag::CHILD_IS_REAPED)
        | bit_if(record.exit_spares_daemons, flag::EXIT_SPARES_DAEMONS)
}

fn decode_record(mark: Mark, words: &Words) -> RunRecord {
    let optional = |position: usize| Some(words[position]).filter(|&value| value != 0);
    let freed_pids = optional(word::START_FREED_PIDS);
    let origin = Origin {
        start: StartTime { ticks: words[word::START_TICKS], freed_pids },
        mark,
        host_session: decode_pid(words[word::HOST_SESSION]),
        child: decode_pid(words[word::CHILD]),
        child_unique_id: optional(word::CHILD_UNIQUE_ID),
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
        pipe_ids_are_free: is_set(flag::PIPE_IDS_ARE_FREE),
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
