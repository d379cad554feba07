//! A small harness on a broker: a lead delegates to a subagent, and declares that it waits for it.
//! Then it talks to a JSON-RPC server, a REPL and a dev server, all of which need `python3`.
//!
//! Where a real harness would call a model, these agents follow a script. They share a process only
//! to keep the example short.

use std::error::Error;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use smol::io::BufReader;
use smol::prelude::*;
use unwedge_smol::{AskError, Broker, Command, Place, Session};

const TIMEOUT: Duration = Duration::from_secs(30);

type ExampleResult = Result<(), Box<dyn Error + Send + Sync>>;

fn main() -> ExampleResult {
    smol::block_on(async {
        let folder = tempfile::tempdir()?;
        let place = Place::in_folder(&folder);
        let broker = smol::spawn(Broker::bind(place.clone()).await?.run());
        let lead = Session::builder(place.clone()).name("lead").connect().await?;
        let helper = Session::builder(place).name("helper").connect().await?;

        // Without this, the helper's question would hang both of them until its timeout.
        let waiting = lead.wait_for("helper").await?;
        smol::spawn(help(helper)).await?;
        drop(waiting);

        if let Some(note) = lead.recv().await {
            println!("lead hears from {}: {}", note.from(), note.text());
        }
        lead.close().await;
        broker.cancel().await;

        call_a_server().await?;
        use_a_repl().await?;
        await_a_dev_server().await
    })
}

async fn help(me: Session) -> ExampleResult {
    let branch = match me.ask("lead", "which branch?").await {
        Ok(reply) => reply.into_text(),
        Err(AskError::Deadlock { cycle, .. }) => {
            println!("helper cannot ask ({cycle}), so it decides for itself");
            "main".into()
        }
        Err(error) => return Err(error.into()),
    };
    let build = Command::shell("echo \"built $BRANCH\"").env("BRANCH", branch);
    // If the session is closed meanwhile, the build gets SIGTERM and time to clean up.
    let deadline = Instant::now() + TIMEOUT;
    let report = build.deadline(deadline).run_until(me.closed()).await?;
    me.send("lead", format!("{} ({report})", report.stdout().text().trim())).await?;
    Ok(())
}

/// Sends each request while it reads the answers, as neither pipe holds one of 2 MB.
async fn call_a_server() -> ExampleResult {
    const SERVER: &str = "import json, sys
for request in map(json.loads, sys.stdin):
    print(json.dumps({'jsonrpc': '2.0', 'id': request['id'], 'result': request['params'][0].upper()}))";
    let command = Command::new("python3").args(["-uc", SERVER]);
    let (server, mut stdin, stdout) = command.spawn_piped()?;
    let requests = smol::spawn(async move {
        for id in 1..=3 {
            let text = "x".repeat(2_000_000);
            let request = json!({"jsonrpc": "2.0", "id": id, "method": "shout", "params": [text]});
            stdin.write_all(format!("{request}\n").as_bytes()).await?;
        }
        std::io::Result::Ok(())
    });
    let mut lines = BufReader::new(stdout).lines().take(3);
    while let Some(line) = lines.try_next().await? {
        let answer: Value = line.parse()?;
        let size = answer["result"].as_str().unwrap_or_default().matches('X').count();
        println!("answer {} has {size} bytes", answer["id"]);
    }
    requests.await?;
    println!("the server {}", server.shutdown().await);
    Ok(())
}

/// On pipes there is no echo, and the prompts come on stderr.
async fn use_a_repl() -> ExampleResult {
    let python = Command::new("python3").arg("-qiu").open_stdin().merge().spawn()?;
    let mut output = python.chunks();
    // It sleeps in short steps, as Python misses a signal that comes just before a sleep begins.
    python
        .write("import time; x = 6\nprint('asleep'); [time.sleep(0.1) for _ in range(6000)]\n")?;
    output.read_until("asleep", TIMEOUT).await?;
    python.interrupt();
    python.write("x * 7\n")?;
    python.close_stdin();
    print!("{}", output.read(TIMEOUT, 4096).await);
    Ok(())
}

async fn await_a_dev_server() -> ExampleResult {
    let server = Command::shell("python3 -um http.server -b 127.0.0.1 0").no_timeout().spawn()?;
    let mut log = server.chunks();
    log.read_until("(http://", TIMEOUT).await?;
    let address = log.read_until("/", TIMEOUT).await?;
    let mut page = smol::net::TcpStream::connect(address.text().trim_end_matches('/')).await?;
    page.write_all(b"HEAD / HTTP/1.0\r\n\r\n").await?;
    let status = BufReader::new(page).lines().try_next().await?.unwrap_or_default();
    println!("the dev server says {status}, and is {}", server.cancel().await);
    Ok(())
}
