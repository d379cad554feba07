//! Starts what a client would start, as it would: with few variables, and no terminal.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use unwedge_cli_common::agent::SUPERVISED_FOR;
use unwedge_cli_common::escape_controls;
use unwedge_tokio::{Command, Report};

use super::clients::Plan;

const TIMEOUT: Duration = Duration::from_secs(20);

/// A line about what has worked, or about what has not.
type Finding = Result<String, String>;

pub(super) async fn run(plan: &Plan) -> Vec<Finding> {
    let mut findings = Vec::new();
    for obstacle in &plan.obstacles {
        findings.push(Err(obstacle.clone()));
    }
    if let Some(launcher) = &plan.launcher {
        findings.push(try_shell(&launcher.path).await);
    }
    if let Some(args) = &plan.server_args {
        findings.push(try_server(&plan.program.path, args).await);
    }
    findings
}

async fn try_shell(launcher: &str) -> Finding {
    let script = format!("printenv {SUPERVISED_FOR}");
    match Command::new(launcher).args(["-c", &script]).timeout(TIMEOUT).run().await {
        Ok(report) if report.success() => Ok("the shell runs a command under unwedge".into()),
        Ok(report) => {
            Err(format!("the shell has run no command under unwedge: {}", describe(&report)))
        }
        Err(error) => Err(format!("the shell does not start: {error}")),
    }
}

async fn try_server(program: &str, args: &[String]) -> Finding {
    let client = json!({"name": "unwedge-setup", "version": env!("CARGO_PKG_VERSION")});
    let greeting =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let requests = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": greeting}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "sessions", "arguments": {}}}),
    ];
    let input: String = requests.iter().map(|request| format!("{request}\n")).collect();

    // Under the agent's own name, this server would get that agent's asks.
    let command = Command::new(program).args(args).args(["--as", "unwedge-setup"]).timeout(TIMEOUT);
    let (server, mut stdin, stdout) =
        command.spawn_piped().map_err(|error| format!("the MCP server does not start: {error}"))?;
    let exchange = async {
        stdin.write_all(input.as_bytes()).await.ok()?;
        let mut lines = BufReader::new(stdout).lines();
        loop {
            let answer: Value = serde_json::from_str(&lines.next_line().await.ok()??).ok()?;
            if answer["id"] == 2 {
                return Some(answer);
            }
        }
    };
    // The run's timeout ends the server, and so this exchange.
    let answer = exchange.await;
    let report = server.shutdown().await;

    let Some(answer) = answer else {
        return Err(format!("the MCP server has not answered: {}", describe(&report)));
    };
    let result = &answer["result"];
    if result.is_object() && result["isError"] != true {
        return Ok("the MCP server starts, and reaches its broker".into());
    }
    let cause = result["content"][0]["text"].as_str().or(answer["error"]["message"].as_str());
    Err(format!(
        "the MCP server cannot list the sessions: {}",
        escape_controls(cause.unwrap_or_default())
    ))
}

fn describe(report: &Report) -> String {
    format!("{report}\n{}", escape_controls(&report.stderr().text())).trim_end().into()
}
