//! An rmcp client whose server is a piped child, which cannot outlive it or block on its stderr.
//!
//! `cargo run --example mcp_client -- unwedge mcp` lists the tools of any server on stdio.

use std::error::Error;
use std::time::Duration;

use rmcp::ServiceExt;
use unwedge_tokio::Command;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut words = std::env::args_os().skip(1);
    let program = words.next().ok_or("usage: mcp_client PROGRAM [ARG]...")?;
    // This client makes only one request. A client that keeps its server would set no timeout.
    let command = Command::new(program).args(words).timeout(Duration::from_secs(30));
    let (server, stdin, stdout) = command.spawn_piped()?;

    let tools = async {
        let client = ().serve((stdout, stdin)).await?;
        Ok::<_, Box<dyn Error>>(client.list_all_tools().await?)
    };
    let tools = tools.await;
    let report = server.shutdown().await;
    print!("the server {report}\n{}", report.stderr());
    for tool in tools? {
        println!("tool: {}", tool.name);
    }
    Ok(())
}
