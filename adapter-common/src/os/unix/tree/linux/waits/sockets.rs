//! [`Sockets`]: what a socket listens on, or is connected to.
//!
//! TCP and UDP sockets are in the tables of `/proc/PID/net`, which show that process's network namespace.
//! What those tables lack comes from [`sock_diag`], which sees only our own namespace.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use rustix::fs::getxattr;
use rustix::process::Pid;
use unwedge_core::run::internal::snapshot::{Connection, Descriptor, Direction, Stage};

use super::open_files::OpenFile;
use super::{read_text, sock_diag};

/// The kernel's numbers for the states of TCP, which it also uses for other sockets.
const ESTABLISHED: u8 = 1;
const SYN_SENT: u8 = 2;
const FIN_WAIT_1: u8 = 4;
const FIN_WAIT_2: u8 = 5;
const LISTEN: u8 = 10;

pub(super) enum Socket {
    Known(Descriptor),
    /// One of a nameless pair, which serves as a pipe. Node gives its children those.
    Paired {
        peer_inode: u32,
    },
}

/// One line of a table.
#[derive(Clone, Copy)]
struct Row {
    local: SocketAddr,
    remote: SocketAddr,
    state: u8,
    /// Whether it has data that the peer has not acknowledged.
    has_unsent_data: bool,
}

/// The sockets of one protocol in one namespace, by their inodes.
type Table = HashMap<u32, Row>;

#[derive(Default)]
pub(super) struct Sockets {
    /// By the link that names a namespace, and the table's name.
    tables: HashMap<(PathBuf, &'static str), Table>,
}

impl Sockets {
    /// `direction` is `None` if the thread may be waiting for either.
    pub(super) fn describe(
        &mut self,
        file: &OpenFile,
        inode: u32,
        direction: Option<Direction>,
    ) -> Option<Socket> {
        let table_name = match protocol_of(file)?.as_str() {
            "TCP" => "tcp",
            "TCPv6" => "tcp6",
            "UDP" => "udp",
            "UDPv6" => "udp6",
            "UNIX" | "UNIX-STREAM" => return describe_unix(inode, direction),
            _ => return None,
        };
        let table = self.table(file.process, table_name)?;
        let row = *table.get(&inode)?;

        let is_served =
            |other: &Row| other.state == LISTEN && other.local.port() == row.local.port();
        let stage = match row.state {
            LISTEN => return Some(Socket::Known(Descriptor::Listener(show(row.local)))),
            SYN_SENT => Stage::Connecting,
            // In the last two, this end has closed its own direction, and may still read.
            ESTABLISHED | FIN_WAIT_1 | FIN_WAIT_2 => {
                if table.values().any(is_served) {
                    Stage::Accepted
                } else if sock_diag::has_sent_last(row.local, row.remote, inode) {
                    Stage::Unanswered
                } else {
                    Stage::Open
                }
            }
            _ => return None,
        };
        let likely_direction = if row.has_unsent_data { Direction::Write } else { Direction::Read };
        let direction = direction.unwrap_or(likely_direction);
        let connection = Connection { peer: show(row.remote), direction, stage };
        Some(Socket::Known(Descriptor::Connection(connection)))
    }

    fn table(&mut self, process: Pid, name: &'static str) -> Option<&Table> {
        let key = (fs::read_link(format!("/proc/{process}/ns/net")).ok()?, name);
        if !self.tables.contains_key(&key) {
            let text = read_text(&format!("/proc/{process}/net/{name}"))?;
            self.tables.insert(key.clone(), text.lines().filter_map(parse_row).collect());
        }
        self.tables.get(&key)
    }
}

/// The name of a socket's protocol, which spares reading the tables of the others.
fn protocol_of(file: &OpenFile) -> Option<String> {
    let mut name = [0; 32];
    let length = getxattr(file.link_path(), "system.sockprotoname", &mut name).ok()?;
    Some(str::from_utf8(&name[..length]).ok()?.trim_end_matches('\0').into())
}

fn describe_unix(inode: u32, direction: Option<Direction>) -> Option<Socket> {
    let socket = sock_diag::unix_socket(inode)?;
    if socket.state == LISTEN {
        return Some(Socket::Known(Descriptor::Listener(socket.name?)));
    }

    let (peer, stage) = match socket.peer_inode? {
        // The server's end gets its inode only when it is accepted.
        0 => ("a Unix socket, whose server has not accepted it".into(), Stage::Connecting),
        // The server's end has the name of its listener, and the client's end usually has none.
        peer_inode => match (socket.name, sock_diag::unix_socket(peer_inode)?.name) {
            (_, Some(peer_name)) => (peer_name, Stage::Open),
            (Some(name), None) => (format!("a client of {name}"), Stage::Accepted),
            (None, None) => return Some(Socket::Paired { peer_inode }),
        },
    };
    let direction = direction.unwrap_or(Direction::Read);
    Some(Socket::Known(Descriptor::Connection(Connection { peer, direction, stage })))
}

/// Shows an IPv4 address on an IPv6 socket as its user has written it.
fn show(address: SocketAddr) -> String {
    SocketAddr::new(address.ip().to_canonical(), address.port()).to_string()
}

fn parse_row(line: &str) -> Option<(u32, Row)> {
    let fields: Vec<&str> = line.split_ascii_whitespace().collect();
    let [_slot, local, remote, state, queues, _timer, _retries, _user, _probes, inode, ..] =
        fields[..]
    else {
        return None;
    };
    let (send_queue, _receive_queue) = queues.split_once(':')?;
    let row = Row {
        local: parse_address(local)?,
        remote: parse_address(remote)?,
        state: u8::from_str_radix(state, 16).ok()?,
        has_unsent_data: u32::from_str_radix(send_queue, 16).ok()? > 0,
    };
    Some((inode.parse().ok()?, row))
}

/// Parses `0100007F:1F90`. The address is printed as one or four 32-bit words, in this machine's order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    const DIGITS_PER_WORD: usize = 8;

    let (address, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for digits in address.as_bytes().chunks(DIGITS_PER_WORD) {
        bytes.extend(u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}
