//! A planner fans out eight sub-agents, of which three may run at a time. Each makes parallel tool
//! calls that take one lock, and asks the planner a question while it holds that lock.
//!
//! Every wait is in the graph, and none is refused.

use std::error::Error;
use std::time::Duration;

use tokio::task::JoinSet;
use unwedge_tokio::{AskError, Hub, Pool, Session};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let hub = Hub::new();
    let planner = hub.join("planner")?;

    // A background task waits for the sub-agents, so the planner itself can answer them.
    let waiting = planner.background_task();
    let mut waits = Vec::new();
    let mut agents = JoinSet::new();
    for number in 0..8 {
        let agent = hub.join(format!("sub-{number}"))?;
        waits.push(waiting.wait_for(agent.me().id()).await?);
        agents.spawn(sub_agent(agent));
    }

    let mut questions = 0;
    while !agents.is_empty() {
        tokio::select! {
            Some(question) = planner.recv() => {
                questions += 1;
                planner.reply(&question, "go ahead").await?;
            }
            Some(finished) = agents.join_next() => finished??,
        }
    }
    println!("{} sub-agents have finished, after {questions} questions", waits.len());
    Ok(())
}

async fn sub_agent(agent: Session) -> Result<(), AskError> {
    let _slot = agent.acquire(&Pool::new("agents", 3)).await?;
    let mut tool_calls = JoinSet::new();
    for _ in 0..4 {
        tool_calls.spawn(commit(agent.task()));
    }
    for result in tool_calls.join_all().await {
        result?;
    }
    Ok(())
}

/// One tool call. As it has a task of its own, it takes turns at the lock with its siblings.
async fn commit(task: Session) -> Result<(), AskError> {
    let _git = task.acquire(&Pool::lock("git")).await?;
    task.ask("planner", "May I commit?").await?;
    tokio::time::sleep(Duration::from_millis(5)).await;
    Ok(())
}
