//! Both promises: three agents ask in a ring, nested agents would starve a pool, and three tools
//! misbehave.
//!
//! The agents of the ring and the tools are this same program, started again with other arguments.

use std::error::Error;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use unwedge_tokio::{
    AskError, Broker, Command, Hub, Output, Permit, Place, Pool, Session, Settings,
};

type ExampleResult = Result<(), Box<dyn Error>>;

const RING: [&str; 3] = ["planner", "coder", "reviewer"];

const FILLS_STDERR: &str = "fills stderr before it answers";
const IGNORES_SIGTERM: &str = "will not stop when it is asked to";
const FLOODS: &str = "prints a gigabyte";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExampleResult {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [name, next] => return agent(name, next).await,
        [fault] => return misbehave(fault).await,
        _ => {}
    }
    ring().await?;
    nested().await?;
    println!("\nThree tools that would hang a naive runner, with a cap of 64 KiB a stream:");
    tool(FILLS_STDERR, Duration::from_secs(60)).await?;
    tool(IGNORES_SIGTERM, Duration::from_secs(1)).await?;
    tool(FLOODS, Duration::from_secs(60)).await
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

async fn misbehave(fault: &str) -> ExampleResult {
    let lines = [b'\n'; 100_000];
    match fault {
        FILLS_STDERR => {
            for _ in 0..50 {
                io::stderr().write_all(&lines)?;
            }
            println!("ok");
        }
        IGNORES_SIGTERM => {
            #[cfg(unix)]
            let _ignored =
                tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
            #[cfg(windows)]
            let _ignored = tokio::signal::windows::ctrl_break()?;
            println!("stubborn");
            tokio::time::sleep(Duration::from_secs(60)).await;
        }
        FLOODS => {
            for _ in 0..10_000 {
                io::stdout().write_all(&lines)?;
            }
        }
        _ => return Err("this example takes no arguments".into()),
    }
    Ok(())
}

async fn tool(fault: &str, timeout: Duration) -> ExampleResult {
    let command = Command::new(std::env::current_exe()?).arg(fault).max_output(64 << 10);
    let report = command.timeout(timeout).grace(Duration::from_millis(500)).run().await?;
    println!("  One {fault}:\n    {report}; back in {:.1?}", report.duration());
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
