//! A small harness in one process: a planner hands shell jobs to a worker, which runs them as tools.
//! Then it talks to a JSON-RPC server, a REPL and a dev server, all of which need `python3`.
//!
//! Where a real harness would call a model, these agents follow a script.

use std::error::Error;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use unwedge_tokio::{AskError, Command, Hub, Message, Outcome, Session, TerminalSize};

const TIMEOUT: Duration = Duration::from_secs(30);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let hub = Hub::new();
    let planner = hub.join("planner")?;
    let worker = tokio::spawn(work(hub.join("worker")?));

    for job in ["echo hello", "rm -r build", "echo broken >&2; exit 3", "sleep 60"] {
        let mut result = planner.ask("worker", job).timeout(Duration::from_secs(1)).await;
        // The worker may answer with a question of its own.
        if let Ok(question) = &result
            && question.expects_reply()
        {
            println!("{job}: the worker asks {:?}", question.text());
            result = planner.reply_and_ask(question, "no").await;
        }
        match result {
            Ok(reply) => println!("{job}: {}", reply.text()),
            Err(error) => println!("{job}: {error}"),
        }
    }
    hub.close();
    worker.await??;

    call_a_server().await?;
    use_a_repl().await?;
    await_a_dev_server().await
}

async fn work(me: Session) -> Result<(), AskError> {
    while let Some(job) = me.recv().await {
        if job.text().starts_with("rm ") {
            // The planner waits for us, so a plain ask would be refused. Reply with the question.
            let decision = me.reply_and_ask(&job, "really delete?").await?;
            me.reply(&decision, format!("left alone, as you said {:?}", decision.text())).await?;
            continue;
        }
        run(&me, &job).await?;
    }
    Ok(())
}

async fn run(me: &Session, job: &Message) -> Result<(), AskError> {
    // If the planner stops waiting, the job gets SIGTERM and time to clean up.
    match Command::shell(job.text()).non_interactive().run_until(me.unwanted(job)).await {
        Ok(report) if report.outcome() == Outcome::Cancelled => {
            println!("worker: {report:#}");
            return Ok(());
        }
        Ok(report) if report.success() => me.reply(job, report.stdout().text().trim()).await?,
        Ok(report) => me.fail(job, format!("{report}: {}", report.stderr().text().trim())).await?,
        Err(error) => me.fail(job, error.to_string()).await?,
    };
    Ok(())
}

async fn call_a_server() -> Result<(), Box<dyn Error>> {
    const SERVER: &str = "import json, sys
for request in map(json.loads, sys.stdin):
    print(json.dumps({'jsonrpc': '2.0', 'id': request['id'], 'result': 'x' * request['params'][0]}))";
    let command = Command::new("python3").args(["-uc", SERVER]);
    let (server, mut stdin, stdout) = command.spawn_piped()?;
    let mut answers = BufReader::new(stdout).lines();
    for id in 1..=3 {
        let request = json!({"jsonrpc": "2.0", "id": id, "method": "fill", "params": [2_000_000]});
        stdin.write_all(format!("{request}\n").as_bytes()).await?;
        let answer: Value = answers.next_line().await?.ok_or("the server has ended")?.parse()?;
        let size = answer["result"].as_str().unwrap_or_default().len();
        println!("answer {} has {size} bytes", answer["id"]);
    }
    println!("the server {}", server.shutdown().await);
    Ok(())
}

async fn use_a_repl() -> Result<(), Box<dyn Error>> {
    let command = Command::new("python3").arg("-q").pty(TerminalSize::default());
    let python = command.non_interactive().env("HOME", "/nonexistent").clean().spawn()?;
    let mut output = python.chunks();
    output.read_until(">>> ", TIMEOUT).await?;
    // It sleeps in short steps, as Python misses a signal that comes just before a sleep begins.
    python.write("x = 6; import time; print(x * 111); [time.sleep(0.1) for _ in range(6000)]\n")?;
    output.read_until("666", TIMEOUT).await?;
    python.interrupt();
    print!("{}", output.read_until(">>> ", TIMEOUT).await?);
    python.write("x * 7\n")?;
    println!("{}", output.read_until(">>> ", TIMEOUT).await?);
    python.shutdown().await;
    Ok(())
}

async fn await_a_dev_server() -> Result<(), Box<dyn Error>> {
    let command = Command::new("python3").args(["-um", "http.server", "-b", "127.0.0.1", "0"]);
    let server = command.no_timeout().spawn()?;
    let mut log = server.chunks();
    log.read_until(" port ", TIMEOUT).await?;
    let port: u16 = log.read_until(" ", TIMEOUT).await?.text().trim().parse()?;
    let mut connection = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
    connection.write_all(b"HEAD / HTTP/1.0\r\n\r\n").await?;
    log.read_until("HTTP/1.0\" 200", TIMEOUT).await?;
    println!("the dev server has served a page, and is {}", server.cancel().await);
    Ok(())
}
