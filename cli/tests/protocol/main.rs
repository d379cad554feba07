//! The broker's side of the wire protocol, checked from outside with a strict client.

#[path = "../common/mod.rs"]
mod common;

#[test]
fn sigterm_removes_the_pid_file_and_the_socket() {
    let sandbox = common::Sandbox::new();
    let mut broker = sandbox.broker(&[]);
    broker.signal(rustix::process::Signal::TERM);
    assert!(broker.finish().success());
    assert!(!sandbox.socket().exists() && !sandbox.dir().join("broker.pid").exists());
}
