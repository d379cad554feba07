//! With no flag, the guard's limits follow its client. This is on fake time.

use std::time::Duration;

use serde_json::{Value, json};
use unwedge_core::Instant;
use unwedge_mcp::guard::{Action, Config, Guard};
use unwedge_mcp::secrets::Secrets;

const DEFAULTS: Config = Config {
    timeout: None,
    max_time: Duration::from_secs(1800),
    startup_timeout: None,
    grace: Duration::from_secs(1),
    max_answer: None,
    has_budget: false,
    client_is_javascript: false,
    max_line: Config::MAX_LINE,
    max_open: Config::MAX_OPEN,
};

const CLIENTS: [(&str, u64); 5] = [
    ("opencode", 55),
    ("codex-mcp-client", 290),
    ("gemini-cli-mcp-client", 590),
    ("claude-code", 600),
    ("another", 120),
];

fn send(guard: &mut Guard, id: u32, method: &str, params: Value) {
    let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
    guard.handle_client(Instant::ZERO, format!("{request}\n").as_bytes());
    while let Some(count) = guard.to_server().map(<[u8]>::len) {
        guard.wrote_to_server(Instant::ZERO, count);
    }
}

/// The request with which a client opens, depending on its revision of the protocol.
#[derive(Clone, Copy)]
enum Opening {
    Initialize,
    Discover,
}

/// A guard whose client has sent its first request.
fn opened(config: Config, name: &str, opening: Opening) -> Guard {
    let mut guard = Guard::new(Instant::ZERO, config, Secrets::default());
    let info = json!({"name": name});
    match opening {
        Opening::Initialize => send(&mut guard, 0, "initialize", json!({"clientInfo": info})),
        Opening::Discover => {
            let meta = json!({"io.modelcontextprotocol/clientInfo": info});
            send(&mut guard, 0, "server/discover", json!({"_meta": meta}));
        }
    }
    guard
}

/// After how many seconds a call fails that the server never answers.
fn timeout(mut guard: Guard) -> u64 {
    guard.handle_server(Instant::ZERO, b"{\"jsonrpc\":\"2.0\",\"id\":0,\"result\":{}}\n");
    guard.poll_to_client(Instant::ZERO).unwrap();
    send(&mut guard, 1, "tools/call", json!({}));
    let due = guard.poll_timeout().unwrap();
    guard.handle_timeout(due);
    assert!(
        String::from_utf8(guard.poll_to_client(due).unwrap().line).unwrap().contains("timed out")
    );
    due.duration_since(Instant::ZERO).as_secs()
}

#[test]
fn a_call_gets_nearly_as_long_as_its_client_allows_unless_a_flag_says_otherwise() {
    let flagged = Config { timeout: Some(Duration::from_secs(700)), ..DEFAULTS };
    for (name, seconds) in CLIENTS {
        for opening in [Opening::Initialize, Opening::Discover] {
            assert_eq!(timeout(opened(DEFAULTS, name, opening)), seconds, "{name}");
            assert_eq!(timeout(opened(flagged, name, opening)), 700, "{name}");
        }
    }
}

#[test]
fn a_start_gets_nearly_as_long_as_its_client_allows() {
    for (name, seconds) in CLIENTS {
        let mut guard = opened(DEFAULTS, name, Opening::Initialize);
        let mut now = Instant::ZERO;
        assert_eq!(guard.poll_action(), Some(Action::Start));
        while guard.poll_action().is_none() {
            now = guard.poll_timeout().unwrap();
            guard.handle_timeout(now);
        }
        assert_eq!(guard.poll_action(), Some(Action::Stop));
        assert_eq!(now.duration_since(Instant::ZERO).as_secs(), seconds, "{name}");
    }
}
