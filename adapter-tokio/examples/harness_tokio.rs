//! A small harness in one process: a planner hands shell jobs to a worker, which runs them as tools.
//!
//! Where a real harness would call a model, these agents follow a script.

use std::error::Error;
use std::time::Duration;

use unwedge_tokio::{AskError, Command, Hub, Message, Outcome, Session};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let hub = Hub::new();
    let planner = hub.join("planner")?;
    let worker = tokio::spawn(work(hub.join("worker")?));

    for job in ["echo hello", "rm -r build", "echo broken >&2; exit 3", "sleep 60"] {
        let mut result = planner.ask("worker", job).timeout(Duration::from_secs(1)).await;
        // The worker may answer with a question of its own.
        if let Some(question) = result.as_ref().ok().filter(|reply| reply.expects_reply()) {
            println!("{job}: the worker asks {:?}", question.text());
            result = planner.reply_and_ask(question, "no").await;
        }
        match result {
            Ok(reply) => println!("{job}: {}", reply.text()),
            Err(error) => println!("{job}: {error}"),
        }
    }
    hub.close();
    Ok(worker.await??)
}

async fn work(me: Session) -> Result<(), AskError> {
    while let Some(job) = me.recv().await {
        if job.text().starts_with("rm ") {
            // The planner waits for us, so a plain ask would be refused. Reply with the question.
            let verdict = me.reply_and_ask(&job, "really delete?").await?;
            me.reply(&verdict, format!("left alone, as you said {:?}", verdict.text())).await?;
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
