//! A blocking client that holds every frame it receives to [`strict`].

use std::collections::VecDeque;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::TEST_TIMEOUT;
use crate::pattern::{check, merged};
use crate::strict::{self, MAX_FRAME};

const ROSTER: &[&str] = &["session_joined", "session_left", "presence_update"];
const DELIVERY_STATUSES: &[&str] = &["delivered", "delivery_failed"];

pub struct Client {
    stream: BufReader<UnixStream>,
    /// Frames that were read while looking for another.
    inbox: VecDeque<Value>,
    registered: bool,
    /// Set for a client that has asked for frame types that the real one does not know.
    pub opted_in: bool,
    /// The text of the last frame read.
    pub raw: String,
}

pub fn framed(body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [&u32::try_from(body.len()).unwrap().to_be_bytes(), body].concat()
}

/// A `register` frame with this id and name, changed by `patch`.
pub fn register(id: &str, patch: Value) -> Value {
    let session = json!({
        "name": id, "cwd": "/project", "model": "m", "pid": 1, "startedAt": 1, "lastActivity": 1,
    });
    merged(json!({"type": "register", "sessionId": id, "session": session}), patch)
}

/// A `send` frame whose text is its id, with `patch` applied to its message.
pub fn send(to: &str, id: &str, patch: Value) -> Value {
    let message = merged(json!({"id": id, "timestamp": 1, "content": {"text": id}}), patch);
    json!({"type": "send", "to": to, "message": message})
}

/// A patch for a message, that gives it a text of this many bytes.
pub fn bulk(bytes: usize) -> Value {
    json!({"content": {"text": "x".repeat(bytes)}})
}

/// The wire itself.
impl Client {
    pub fn connect(socket: &Path) -> Self {
        let stream = UnixStream::connect(socket).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TEST_TIMEOUT)).unwrap();
        let (stream, inbox) = (BufReader::new(stream), VecDeque::new());
        Self { stream, inbox, registered: false, opted_in: false, raw: String::new() }
    }

    pub fn socket(&self) -> &UnixStream {
        self.stream.get_ref()
    }

    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.socket().write_all(bytes)
    }

    #[track_caller]
    pub fn put(&self, frame: impl ToString) {
        self.write(&framed(frame.to_string())).unwrap();
    }

    /// Sends frames in one write, so that no deadline can pass between them. Returns how many.
    #[track_caller]
    pub fn put_all(&self, frames: impl IntoIterator<Item = impl ToString>) -> usize {
        let frames: Vec<_> = frames.into_iter().map(|frame| framed(frame.to_string())).collect();
        self.write(&frames.concat()).unwrap();
        frames.len()
    }

    #[track_caller]
    fn fill(&mut self, bytes: &mut [u8]) -> Option<()> {
        match self.stream.read_exact(bytes).map_err(|error| error.kind()) {
            Ok(()) => Some(()),
            Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => None,
            Err(error) => panic!("no frame came ({error}); unread: {:?}", self.inbox),
        }
    }

    #[track_caller]
    fn read(&mut self) -> Option<Value> {
        let mut header = [0; 4];
        self.fill(&mut header)?;
        let length = u32::from_be_bytes(header) as usize;
        assert!(length <= MAX_FRAME, "a frame of {length} bytes");
        let mut body = vec![0; length];
        self.fill(&mut body)?;
        self.raw = String::from_utf8(body).unwrap();
        let frame = strict::parse(&self.raw);
        match strict::check(&frame, self.registered) {
            Err(why) if self.opted_in && why == "unknown type" => {}
            Err(why) => panic!("pi would disconnect ({why}) on {:.500}", self.raw),
            Ok(()) => self.registered |= frame["type"] == "registered",
        }
        Some(frame)
    }

    /// The first frame whose type is `wanted`, or `None` once the connection has ended.
    #[track_caller]
    pub fn find(&mut self, wanted: impl Fn(&str) -> bool) -> Option<Value> {
        let wanted = |frame: &Value| wanted(frame["type"].as_str().unwrap());
        if let Some(index) = self.inbox.iter().position(wanted) {
            return self.inbox.remove(index);
        }
        loop {
            match self.read()? {
                frame if wanted(&frame) => return Some(frame),
                frame => self.inbox.push_back(frame),
            }
        }
    }
}

/// What tests expect.
impl Client {
    #[track_caller]
    pub fn take(&mut self, kinds: &[&str]) -> Value {
        let frame = self.find(|kind| kinds.contains(&kind));
        let Some(frame) = frame else { panic!("closed before {kinds:?}: {:?}", self.inbox) };
        frame
    }

    /// The next frame, news of the roster aside, which must match `pattern`.
    #[track_caller]
    pub fn expect(&mut self, pattern: Value) -> Value {
        let frame = self.find(|kind| !ROSTER.contains(&kind));
        check(frame.unwrap_or_else(|| "the connection closed".into()), pattern)
    }

    /// The next frame, which must be the message with this id.
    #[track_caller]
    pub fn gets(&mut self, id: &str) -> Value {
        self.expect(json!({"type": "message", "message": {"id": id}}))
    }

    /// The news of the roster since the last call.
    #[track_caller]
    pub fn news(&mut self) -> Value {
        self.list();
        let is_news = |frame: &Value| ROSTER.contains(&frame["type"].as_str().unwrap());
        let (news, rest): (VecDeque<_>, _) = self.inbox.drain(..).partition(is_news);
        self.inbox = rest;
        news.into_iter().collect()
    }

    /// Asserts that nothing but news of the roster has come.
    #[track_caller]
    pub fn quiet(&mut self) {
        self.news();
        assert!(self.inbox.is_empty(), "unexpected: {:.500}", json!(self.inbox).to_string());
    }

    /// Waits for the broker to close, and returns what was unread, news of the roster aside.
    #[track_caller]
    pub fn closed(&mut self) -> Value {
        std::iter::from_fn(|| self.find(|kind| !ROSTER.contains(&kind))).collect()
    }

    #[track_caller]
    pub fn delivery_status(&mut self) -> Value {
        self.take(DELIVERY_STATUSES)
    }
}

/// What tests do.
impl Client {
    #[track_caller]
    pub fn list(&mut self) -> Value {
        self.put(json!({"type": "list", "requestId": "r"}));
        check(self.take(&["sessions"]), json!({"requestId": "r"}))["sessions"].take()
    }

    /// Sends a frame that has no answer, and waits until the broker has handled it.
    #[track_caller]
    pub fn tell(&mut self, frame: impl ToString) {
        self.put_all([frame.to_string(), json!({"type": "health", "requestId": "h"}).to_string()]);
        self.take(&["health_ok"]);
    }

    /// Sends a frame, and returns the delivery status on it.
    #[track_caller]
    pub fn submit(&mut self, frame: impl ToString) -> Value {
        self.put(frame);
        self.delivery_status()
    }

    /// Sends all frames at once, and returns the delivery statuses on them.
    pub fn send_all(&mut self, frames: impl Iterator<Item = Value>) -> std::vec::IntoIter<Value> {
        let count = self.put_all(frames);
        (0..count).map(|_| self.delivery_status()).collect::<Vec<_>>().into_iter()
    }

    #[track_caller]
    pub fn send_with(&mut self, to: &str, id: &str, patch: Value) -> Value {
        check(self.submit(send(to, id, patch)), json!({"messageId": id}))
    }

    #[track_caller]
    pub fn send(&mut self, to: &str, id: &str) -> Value {
        self.send_with(to, id, json!({}))
    }

    #[track_caller]
    pub fn ask(&mut self, to: &str, id: &str) -> Value {
        self.send_with(to, id, json!({"expectsReply": true}))
    }

    #[track_caller]
    pub fn reply(&mut self, to: &str, id: &str, ask: &str) -> Value {
        self.send_with(to, id, json!({"replyTo": ask}))
    }

    #[track_caller]
    pub fn cancel(&mut self, id: &str) -> Value {
        self.submit(json!({"type": "cancel_message", "messageId": id}))
    }

    /// Unregisters, and keeps the connection.
    #[track_caller]
    pub fn leave(&mut self) {
        self.tell(json!({"type": "unregister"}));
        self.inbox.clear();
        self.registered = false;
    }

    /// Ends the connection without a word, and waits until the broker has seen that.
    #[track_caller]
    pub fn vanish(mut self) {
        self.socket().shutdown(Shutdown::Write).unwrap();
        self.closed();
    }
}
