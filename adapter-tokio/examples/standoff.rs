//! Both promises: three agents ask in a ring, nested agents would starve a pool, and three tools
//! misbehave.
//!
//! The agents of the ring are this same program, started again with their own name and their neighbour's.

use std::error::Error;
use std::time::{Duration, Instant};

use unwedge_tokio::{
    AskError, Broker, Command, Hub, Output, Permit, Place, Pool, Session, Settings,
};

type ExampleResult = Result<(), Box<dyn Error>>;

const RING: [&str; 3] = ["planner", "coder", "reviewer"];

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExampleResult {
    if let [name, next] = &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        return agent(name, next).await;
    }
    ring().await?;
    nested().await?;
    println!("\nThree tools that would hang a naive runner, with a cap of 64 KiB a stream:");
    tool("head -c 5000000 /dev/zero >&2; echo ok", Duration::from_secs(60)).await?;
    tool("trap '' TERM; echo stubborn; sleep 60", Duration::from_millis(500)).await?;
    tool("head -c 1000000000 /dev/zero", Duration::from_secs(60)).await
}

async fn ring() -> ExampleResult {
    let folder = tempfile::tempdir()?;
    let settings = Settings::from(Place::in_folder(&folder));
    let broker = tokio::spawn(Broker::bind(settings.clone()).await?.run());

    println!("Three processes ask in a ring. Each answers only once its own ask has ended:");
    let mut agents = Vec::new();
    for (name, next) in RING.iter().zip(RING.iter().cycle().skip(1)) {
        agents.push(
            Command::new(std::env::current_exe()?)
                .args([name, next])
                .settings(&settings)
                .spawn()?,
        );
    }
    for agent in agents {
        let report = agent.wait().await;
        print!("{}", report.stdout().text());
        if !report.success() {
            return Err(format!("an agent {report}: {}", report.stderr().text()).into());
        }
    }
    broker.abort();
    // The broker is done with the folder once its task has been dropped.
    match broker.await {
        Err(error) if error.is_panic() => Err(error.into()),
        _ => Ok(()),
    }
}

async fn agent(name: &str, next: &str) -> ExampleResult {
    let session = Session::connect(name).await?;
    while !session.sessions().await?.iter().any(|other| other.peer().name() == Some(next)) {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let started = Instant::now();
    let result = session.ask(next, "are you done?").await;
    print!(
        "  {name} (pid {}) asks {next}, and after {:.1?} ",
        std::process::id(),
        started.elapsed()
    );
    match result {
        Ok(reply) => println!("gets {:?}", reply.text()),
        Err(AskError::Deadlock { cycle, .. }) => {
            println!("is REFUSED: {cycle}");
            session.send(next, "never mind").await?;
        }
        Err(error) => return Err(error.into()),
    }
    if let Some(ask) = session.recv().await
        && ask.expects_reply()
    {
        session.reply(&ask, format!("{name} is done")).await?;
    }
    session.close().await;
    Ok(())
}

async fn nested() -> ExampleResult {
    println!("\nTwo parents hold both slots of a pool, and each asks a child that needs one:");
    let hub = Hub::new();
    let pool = Pool::new("agents", 2);
    let docs = hub.join("docs")?;
    let tests = hub.join("tests")?;
    let docs_permit = docs.acquire(&pool).await?;
    let tests_permit = tests.acquire(&pool).await?;
    for name in ["writer", "runner"] {
        tokio::spawn(child(hub.join(name)?, pool.clone()));
    }
    tokio::try_join!(parent(&docs, docs_permit, "writer"), parent(&tests, tests_permit, "runner"))?;
    Ok(())
}

async fn parent(session: &Session, permit: Permit, child: &str) -> ExampleResult {
    let reply = match session.ask(child, "your part, please").await {
        Err(AskError::Failed { .. }) => {
            println!("  {} gives its slot back while it asks again", session.me());
            let (reply, permit) = permit.release_during(session.ask(child, "and now?")).await;
            let _permit = permit?;
            reply?
        }
        reply => reply?,
    };
    println!("  {} finishes, with {:?}", session.me(), reply.text());
    Ok(())
}

async fn child(session: Session, pool: Pool) -> Result<(), AskError> {
    while let Some(job) = session.recv().await {
        let started = Instant::now();
        match session.acquire(&pool).await {
            Ok(_permit) => session.reply(&job, format!("{}'s part", session.me())).await?,
            Err(error) => {
                println!("  {} hears after {:.1?}: {error}", session.me(), started.elapsed());
                session.fail(&job, "I got no slot").await?
            }
        };
    }
    Ok(())
}

async fn tool(script: &str, timeout: Duration) -> ExampleResult {
    let command = Command::shell(script).timeout(timeout).grace(Duration::from_millis(500));
    let report = command.max_output(64 << 10).run().await?;
    println!("  $ {script}\n    {report}; back in {:.1?}", report.duration());
    println!("    stdout: {}; stderr: {}", show(report.stdout()), show(report.stderr()));
    Ok(())
}

fn show(output: &Output) -> String {
    if !output.is_truncated() {
        return format!("{:?}", output.text());
    }
    let kept = output.head().len() + output.tail().len();
    format!("{kept} of {} bytes kept", output.total())
}
