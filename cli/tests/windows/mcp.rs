//! The MCP server and the guard.

use std::fs;

use serde_json::json;

use crate::support::{Client, Site, eventually, unruly};

/// Adds a tool whose handler is a batch file that takes these steps.
fn add_tool(site: &Site, name: &str, steps: &str, more: &str) {
    site.write(&format!(r"tools\{name}.cmd"), format!("@\"{}\" {steps}\r\n", unruly()));
    let definition = format!(
        "name = '{name}'\r\ndescription = 'A test'\r\nhandler_type = 'script'\r\nhandler_path = '{name}.cmd'\r\n{more}"
    );
    site.write(&format!(r"tools\{name}.toml"), definition);
}

fn server(site: &Site) -> Client {
    Client::start(site.unwedge("mcp --as agent --tools tools --mode model"))
}

#[test]
fn tools_run_with_their_arguments_checked_and_their_output_saved() {
    let site = Site::new();
    let _broker = site.broker();
    let schema = "[input_schema]\ntype = 'object'\nproperties.word = { type = 'string', pattern = '^[a-z]+$' }";
    add_tool(&site, "echo", "cat", schema);
    add_tool(&site, "flood", "flood:1000000", "");
    let mut client = server(&site);

    assert_eq!(client.call("echo", json!({"word": "hi"})), r#"{"word":"hi"}"#);
    assert!(client.call("echo", json!({"word": "NO"})).contains("Invalid arguments"));

    let result = client.call("flood", json!({}));
    let file =
        result.split("all of the output is in ").nth(1).expect(&result).split(" ]").next().unwrap();
    assert_eq!(fs::metadata(file).unwrap().len(), 1_000_000);

    client.server.0.stdin = None;
    assert_eq!(client.server.exit_code(), 0);
    assert!(!fs::exists(file).unwrap());
}

#[test]
fn a_tool_ends_at_its_timeout_and_at_its_servers_death() {
    let site = Site::new();
    let _broker = site.broker();
    add_tool(&site, "slow", "daemon hang end hang", "timeout = '3s'");
    add_tool(&site, "stuck", "daemon hang end touch:ready hang", "");
    let mut client = server(&site);

    let result = client.call("slow", json!({}));
    assert!(result.contains("timed out after 3s") && site.alive() == 0, "{result}");

    client.send("tools/call", json!({"name": "stuck", "arguments": {}}));
    site.await_file("ready");
    drop(client);
    eventually("the tool has ended", || site.alive() == 0);
}

#[test]
fn an_agent_asks_another_session() {
    let site = Site::new();
    let _broker = site.broker();
    let _worker = site.start("serve --as worker -- UNRULY say:forty-two");
    site.await_session("worker");
    let result = Client::start(site.unwedge("mcp --as agent"))
        .call("ask", json!({"to": "worker", "message": "?"}));
    assert!(result.contains("forty-two"), "{result}");
}

#[test]
fn a_tool_is_registered_and_removed() {
    let site = Site::new();
    let _broker = site.broker();
    let script = site.write(r"tools\hi.cmd", "@echo hi\r\n");
    let mut client = Client::start(site.unwedge("mcp --tools tools --allow-register"));
    let tool = json!({"name": "hi", "description": "Greets", "handler_type": "script", "handler_path": script});
    let result = client.call("register_tool", tool);
    assert_eq!(client.call("hi", json!({})).trim(), "hi", "{result}");
    client.call("unregister_tool", json!({"name": "hi"}));
    assert_eq!(fs::read_dir(site.path("tools")).unwrap().count(), 1);
}

#[test]
fn a_search_program_in_a_tool_does_not_get_the_arguments() {
    let site = Site::new();
    let _broker = site.broker();
    site.write(r"bin\rg.cmd", format!("@\"{}\" cat say:searched\r\n", unruly()));
    add_tool(&site, "search", "run:rg", "");
    let mut command = site.unwedge("mcp --tools tools");
    command.env("PATH", site.path("bin"));
    // More than the pipe holds, since wine forgets a pipe's name once its writer has closed it.
    let arguments = json!({"words": "x".repeat(200_000)});
    assert_eq!(Client::start(command).call("search", arguments).trim(), "searched");
}

#[test]
fn the_guard_starts_a_batch_file_bounds_its_calls_and_restarts_it() {
    let site = Site::new();
    site.write(r"bin\npx.cmd", format!("@\"{}\" daemon hang end %*\r\n", unruly()));
    let mut command = site.unwedge("guard --timeout 5s -- npx mcp");
    command.env("PATH", site.path("bin"));
    let mut client = Client::start(command);

    let first = client.call("pid", json!({}));
    assert!(first.parse::<u32>().is_ok(), "{first}");
    let result = client.call("hang", json!({}));
    assert!(result.contains("5s"), "{result}");
    let result = client.call("crash", json!({}));
    assert!(result.contains("exited with code"), "{result}");
    let second = client.call("pid", json!({}));
    assert!(second.parse::<u32>().is_ok(), "{second}");
    assert_eq!(site.alive(), 2);

    client.server.0.stdin = None;
    assert_eq!((client.server.exit_code(), site.alive()), (0, 0));
}
