//! A planner fans out eight sub-agents, of which three may run at a time. Each makes parallel tool
//! calls that take one lock, and asks the planner a question while it holds that lock.
//!
//! Every wait is in the graph, and none is refused. The sessions meet on a broker, as they would from
//! several processes.

use std::error::Error;
use std::time::Duration;

use smol::future::or;
use unwedge_smol::{AskError, Broker, Place, Pool, Session};

fn main() -> Result<(), Box<dyn Error>> {
    smol::block_on(async {
        let folder = tempfile::tempdir()?;
        let place = Place::in_folder(&folder);
        let broker = smol::spawn(Broker::bind(place.clone()).await?.run());
        let join = |name: String| Session::builder(place.clone()).name(name).connect();
        let planner = join("planner".into()).await?;

        // A background task waits for the sub-agents, so the planner itself can answer them.
        let waiting = planner.background_task();
        let mut agents = Vec::new();
        for number in 0..8 {
            let agent = join(format!("sub-{number}")).await?;
            let wait = waiting.wait_for(agent.me().id()).await?;
            agents.push((wait, smol::spawn(sub_agent(agent))));
        }

        let count = agents.len();
        let mut questions = 0;
        let answer = async {
            while let Some(question) = planner.recv().await {
                questions += 1;
                planner.reply(&question, "go ahead").await?;
            }
            Err(AskError::Closed)
        };
        let finish = async {
            for (_wait, agent) in agents {
                agent.await?;
            }
            Ok(())
        };
        or(finish, answer).await?;
        println!("{count} sub-agents have finished, after {questions} questions");
        broker.cancel().await;
        Ok(())
    })
}

async fn sub_agent(agent: Session) -> Result<(), AskError> {
    let _slot = agent.acquire(&Pool::new("agents", 3)).await?;
    let mut tool_calls = Vec::new();
    for _ in 0..4 {
        tool_calls.push(smol::spawn(commit(agent.task())));
    }
    for tool_call in tool_calls {
        tool_call.await?;
    }
    Ok(())
}

/// One tool call. As it has a task of its own, it takes turns at the lock with its siblings.
async fn commit(task: Session) -> Result<(), AskError> {
    let _git = task.acquire(&Pool::lock("git")).await?;
    task.ask("planner", "May I commit?").await?;
    smol::Timer::after(Duration::from_millis(5)).await;
    Ok(())
}
