//! Asks the kernel about one socket, through the netlink interface of sock_diag(7).
//!
//! The layouts are those of `linux/unix_diag.h`, `linux/inet_diag.h` and `linux/tcp.h`.

use std::net::{IpAddr, SocketAddr};

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// The length of `nlmsghdr`, which begins each message.
const HEADER_LEN: usize = 16;
/// A reply about one socket has a few hundred bytes.
const MAX_REPLY_LEN: usize = 2048;
const ALL_STATES: u32 = u32::MAX;
/// Says that the socket is named by its inode or addresses alone.
const NO_COOKIE: [u8; 8] = [u8::MAX; 8];

pub(super) struct UnixSocket {
    pub(super) state: u8,
    /// Its path, or its abstract name after an `@`.
    pub(super) name: Option<String>,
    /// `None` if it is not connected.
    pub(super) peer_inode: Option<u32>,
}

pub(super) fn unix_socket(inode: u32) -> Option<UnixSocket> {
    const SHOW_NAME_AND_PEER: u32 = 0b101;
    /// Of `unix_diag_msg`.
    const STATE_OFFSET: usize = 2;
    const MESSAGE_LEN: usize = 16;
    const NAME_ATTRIBUTE: u16 = 0;
    const PEER_ATTRIBUTE: u16 = 2;

    // The family is followed by an unused protocol and by padding.
    let mut request = vec![libc::AF_UNIX as u8, 0, 0, 0];
    for word in [ALL_STATES, inode, SHOW_NAME_AND_PEER] {
        request.extend(word.to_ne_bytes());
    }
    request.extend(NO_COOKIE);

    let reply = ask(&request)?;
    let (message, attributes) = reply.split_at_checked(MESSAGE_LEN)?;
    Some(UnixSocket {
        state: message[STATE_OFFSET],
        name: attribute(attributes, NAME_ATTRIBUTE).map(show_unix_name),
        peer_inode: attribute(attributes, PEER_ATTRIBUTE).and_then(|peer| word_at(peer, 0)),
    })
}

fn show_unix_name(name: &[u8]) -> String {
    let text = String::from_utf8_lossy(name);
    let text = text.trim_end_matches('\0');
    match text.strip_prefix('\0') {
        Some(abstract_name) => format!("@{abstract_name}"),
        None => text.into(),
    }
}

/// Whether this is known to be a TCP connection that has sent data, and has received none since.
pub(super) fn has_sent_last(local: SocketAddr, remote: SocketAddr, inode: u32) -> bool {
    /// Of `tcp_info`. The first two are times in milliseconds before now, and the others are counts.
    const LAST_DATA_SENT: usize = 44;
    const LAST_DATA_RECEIVED: usize = 52;
    const DATA_SEGMENTS_IN: usize = 152;
    const DATA_SEGMENTS_OUT: usize = 156;

    let Some(info) = tcp_info(local, remote, inode) else { return false };
    let fields = [LAST_DATA_SENT, LAST_DATA_RECEIVED, DATA_SEGMENTS_IN, DATA_SEGMENTS_OUT];
    let [Some(sent_ago), Some(received_ago), Some(received), Some(sent)] =
        fields.map(|offset| word_at(&info, offset))
    else {
        return false;
    };
    sent > 0 && (received == 0 || sent_ago < received_ago)
}

fn tcp_info(local: SocketAddr, remote: SocketAddr, inode: u32) -> Option<Vec<u8>> {
    const INFO_ATTRIBUTE: u16 = 2;
    const WANTS_INFO: u8 = 1 << (INFO_ATTRIBUTE - 1);
    const ANY_INTERFACE: u32 = 0;
    /// Of `inet_diag_msg`.
    const INODE_OFFSET: usize = 68;
    const MESSAGE_LEN: usize = 72;

    let family = if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut request = vec![family as u8, libc::IPPROTO_TCP as u8, WANTS_INFO, 0];
    request.extend(ALL_STATES.to_ne_bytes());
    request.extend(local.port().to_be_bytes());
    request.extend(remote.port().to_be_bytes());
    request.extend(padded(local.ip()));
    request.extend(padded(remote.ip()));
    request.extend(ANY_INTERFACE.to_ne_bytes());
    request.extend(NO_COOKIE);

    let reply = ask(&request)?;
    let (message, attributes) = reply.split_at_checked(MESSAGE_LEN)?;
    // For a socket of another namespace, or one of UDP, the same addresses may name some other socket.
    if word_at(message, INODE_OFFSET)? != inode {
        return None;
    }
    Some(attribute(attributes, INFO_ATTRIBUTE)?.into())
}

fn padded(ip: IpAddr) -> [u8; 16] {
    let mut bytes = [0; 16];
    match ip {
        IpAddr::V4(ip) => bytes[..4].copy_from_slice(&ip.octets()),
        IpAddr::V6(ip) => bytes = ip.octets(),
    }
    bytes
}

/// Sends a request, and returns the reply without its header. An error's reply gives `None`.
fn ask(request: &[u8]) -> Option<Vec<u8>> {
    let mut message = Vec::new();
    message.extend(u32::try_from(HEADER_LEN + request.len()).ok()?.to_ne_bytes());
    message.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    message.extend((libc::NLM_F_REQUEST as u16).to_ne_bytes());
    // The header ends with a sequence number and our address, both of which may be zero.
    message.resize(HEADER_LEN, 0);
    message.extend(request);

    let protocol = Some(netlink::SOCK_DIAG);
    let socket =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)
            .ok()?;
    send(&socket, &message, SendFlags::empty()).ok()?;
    // The kernel has replied by the time that `send` returns.
    let mut reply = [0; MAX_REPLY_LEN];
    let (length, _) = recv(&socket, &mut reply, RecvFlags::DONTWAIT).ok()?;

    let (header, body) = reply[..length].split_at_checked(HEADER_LEN)?;
    let kind = half_word_at(header, size_of::<u32>())?;
    if kind == SOCK_DIAG_BY_FAMILY { Some(body.into()) } else { None }
}

/// The value of an attribute. Each is its length, its kind and its value, padded to four bytes.
fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    const PREFIX_LEN: usize = 4;
    loop {
        let length = usize::from(half_word_at(attributes, 0)?);
        let value = attributes.get(PREFIX_LEN..length)?;
        if half_word_at(attributes, size_of::<u16>())? == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn word_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn half_word_at(bytes: &[u8], offset: usize) -> Option<u16> {
    Some(u16::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}
