//! The servers to compare with. Each comes with a function that does one request and its reply.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use crate::TEXT;
use crate::server::Server;

/// Makes this program the relay.
pub const RELAY_SOCKET: &str = "BENCH_RELAY_SOCKET";

/// The floor: copies bytes between two clients, and understands none of them.
pub fn be_the_relay(socket: &Path) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    runtime.block_on(async {
        let listener = tokio::net::UnixListener::bind(socket).unwrap();
        let (mut one, mut other) =
            (listener.accept().await.unwrap().0, listener.accept().await.unwrap().0);
        let _ =
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut one, &mut other).await })
                .await;
    });
}

pub fn relay() -> (Server, impl FnMut()) {
    let server = Server::start(|folder| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.env(RELAY_SOCKET, folder.join("socket"));
        command
    });
    let ends =
        [(); 2].map(|()| server.reach(|folder| UnixStream::connect(folder.join("socket")).ok()));
    let exchange = move || {
        for (mut from, mut to) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
            from.write_all(TEXT.as_bytes()).unwrap();
            to.read_exact(&mut [0; TEXT.len()]).unwrap();
        }
    };
    (server, exchange)
}

pub fn nats() -> (Server, impl FnMut()) {
    let server = Server::start(|folder| {
        // Debian puts it where only root's PATH looks.
        let debian = Some("/usr/sbin/nats-server").filter(|path| Path::new(path).exists());
        let mut command = Command::new(debian.unwrap_or("nats-server"));
        command.args(["--addr", "127.0.0.1", "--port", "-1", "--ports_file_dir"]).arg(folder);
        command
    });
    let address: String = server.reach(|folder| {
        let ports = std::fs::read(std::fs::read_dir(folder).ok()?.next()?.ok()?.path()).ok()?;
        let ports: serde_json::Value = serde_json::from_slice(&ports).ok()?;
        Some(ports["nats"][0].as_str()?.strip_prefix("nats://")?.into())
    });
    let (mut asker, mut echo) =
        (Nats::subscribe(&address, "_INBOX.asker.*"), Nats::subscribe(&address, "echo"));
    let mut number = 0_u64;
    let exchange = move || {
        number += 1;
        asker.write(&format!("PUB echo _INBOX.asker.{number} {}\r\n{TEXT}\r\n", TEXT.len()));
        let request = echo.message();
        echo.write(&format!(
            "PUB {} {}\r\n{TEXT}\r\n",
            request.split(' ').nth(3).unwrap(),
            TEXT.len()
        ));
        asker.message();
    };
    (server, exchange)
}

struct Nats(BufReader<TcpStream>);

impl Nats {
    fn subscribe(address: &str, subject: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut client = Self(BufReader::new(socket));
        client.write(&format!("CONNECT {{\"verbose\":false}}\r\nSUB {subject} 1\r\nPING\r\n"));
        client.skip_to("PONG");
        client
    }

    fn write(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// The next message's header.
    fn message(&mut self) -> String {
        let header = self.skip_to("MSG");
        self.skip_to(TEXT);
        header
    }

    fn skip_to(&mut self, start: &str) -> String {
        loop {
            let mut line = String::new();
            assert_ne!(self.0.read_line(&mut line).unwrap(), 0, "nats-server hung up");
            match line {
                line if line.starts_with(start) => return line,
                line if line.starts_with("PING") => self.write("PONG\r\n"),
                _ => {}
            }
        }
    }
}
