//! `unwedge broker`, and the least client that can ask and reply through it.

use std::io::{BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use unwedge_benches::{binary, cpu_time};

use crate::TEXT;
use crate::server::Server;

pub struct Broker {
    pub server: Server,
}

impl Broker {
    pub fn start() -> Self {
        let server = Server::start(|folder| {
            let mut command = Command::new(binary());
            command.env_clear().args(["broker", "--ask-timeout", "1h", "--dir"]).arg(folder);
            command
        });
        server.reach(|folder| UnixStream::connect(folder.join("broker.sock")).ok());
        Self { server }
    }

    pub fn join(&self, name: &str, scope: &str) -> Client {
        let socket =
            self.server.reach(|folder| UnixStream::connect(folder.join("broker.sock")).ok());
        let mut client = Client { socket: BufReader::new(socket), sent: 0, unread: 0 };
        let session = json!({"name": name, "cwd": "/", "model": "bench", "pid": 1, "startedAt": 1, "lastActivity": 1});
        client.write(&json!({"type": "register", "session": session, "scopeId": scope, "features": ["unwedge-v1"]}));
        client.read("registered");
        client
    }

    /// Opens `count` asks that are never answered. They last as long as the clients do.
    pub fn leave_pending(&self, count: usize) -> Vec<Client> {
        let mut clients = vec![self.join("sink", "")];
        for number in 0..count {
            if number % 1000 == 0 {
                clients.push(self.join(&format!("waiter-{number}"), ""));
            }
            let [sink, .., asker] = &mut clients[..] else { unreachable!() };
            asker.send("sink", json!({"expectsReply": true}));
            asker.read("delivered");
            sink.read("message");
        }
        clients
    }

    /// The broker's CPU time while each of `count` holders of a lock comes to wait for that of the one
    /// before it, from the far end.
    pub fn chain_locks(&self, count: usize) -> Duration {
        let claim = |id: &str, lock: usize| json!({"type": "acquire", "waitId": id, "pool": lock.to_string(), "slots": 1, "timeoutMs": 600_000});
        let mut holders =
            Vec::from_iter((0..count).map(|it| self.join(&format!("holder-{it}"), "")));
        for (number, holder) in holders.iter_mut().enumerate() {
            holder.write(&claim("own", number));
            holder.read("slot_granted");
        }
        let before = cpu_time(self.server.pid());
        for (number, holder) in holders.iter_mut().enumerate().skip(1).rev() {
            holder.write(&claim("next", number - 1));
            holder.write(&json!({"type": "health", "requestId": "queued"}));
            holder.read("health_ok");
        }
        cpu_time(self.server.pid()) - before
    }

    /// The time for each plain message, while `senders` send `each` of them, one verdict after another,
    /// to a receiver that acknowledges.
    pub fn send_mail(&self, senders: u32, each: u32) -> Duration {
        let mut receiver = self.join("receiver", "");
        let clients = Vec::from_iter((0..senders).map(|it| self.join(&format!("sender-{it}"), "")));
        let started = Instant::now();
        std::thread::scope(|scope| {
            for mut sender in clients {
                scope.spawn(move || {
                    for _ in 0..each {
                        sender.send("receiver", json!({}));
                        sender.read("delivered");
                    }
                });
            }
            for _ in 0..senders * each {
                let number = receiver.read("message")["mailId"].take();
                receiver.write(&json!({"type": "mail_ack", "mailId": number}));
            }
        });
        started.elapsed() / (senders * each)
    }

    /// One ask and its reply for each call, in the frames that a `Session` sends by default.
    pub fn pair(&self) -> impl FnMut() + use<> {
        let (mut asker, mut echo) = (self.join("asker", ""), self.join("echo", ""));
        move || {
            let mut frame = asker.send_frame("echo", json!({"expectsReply": true}));
            frame["timeoutMs"] = 600_000.into();
            frame["quiet"] = true.into();
            asker.write(&frame);
            let ask = echo.read("message");
            echo.send(
                ask["from"]["id"].as_str().unwrap(),
                json!({"replyTo": ask["message"]["id"]}),
            );
            asker.read("message");
            echo.read("delivered");
        }
    }
}

pub struct Client {
    socket: BufReader<UnixStream>,
    sent: u64,
    unread: usize,
}

impl Client {
    fn send(&mut self, to: &str, message: Value) {
        let frame = self.send_frame(to, message);
        self.write(&frame);
    }

    fn send_frame(&mut self, to: &str, mut message: Value) -> Value {
        self.sent += 1;
        message["id"] = format!("{:036}", self.sent).into();
        message["timestamp"] = 1_800_000_000_000_u64.into();
        message["content"] = json!({"text": TEXT});
        json!({"type": "send", "to": to, "message": message})
    }

    fn write(&mut self, frame: &Value) {
        let frame = frame.to_string();
        self.socket
            .get_mut()
            .write_all(&[&(frame.len() as u32).to_be_bytes(), frame.as_bytes()].concat())
            .unwrap();
    }

    fn read(&mut self, kind: &str) -> Value {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length).unwrap();
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        self.socket.read_exact(&mut bytes).unwrap();
        let frame: Value = serde_json::from_slice(&bytes).unwrap();
        assert_eq!(frame["type"], kind, "{frame}");
        // As the library's client does.
        self.unread += if kind == "message" { bytes.len() } else { 0 };
        if self.unread >= 256 << 10 {
            let bytes = std::mem::take(&mut self.unread);
            self.write(&json!({"type": "read", "bytes": bytes}));
        }
        frame
    }
}
