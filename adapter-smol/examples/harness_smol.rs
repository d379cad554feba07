//! A small harness on a broker: a lead delegates to a subagent, and declares that it waits for it.
//!
//! Where a real harness would call a model, these agents follow a script. They share a process only
//! to keep the example short.

use std::error::Error;
use std::time::{Duration, Instant};

use unwedge_smol::{AskError, Broker, Command, Place, Session};

type Outcome = Result<(), Box<dyn Error + Send + Sync>>;

fn main() -> Outcome {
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
        Ok(())
    })
}

async fn help(me: Session) -> Outcome {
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
    let deadline = Instant::now() + Duration::from_secs(30);
    let report = build.deadline(deadline).run_until(me.closed()).await?;
    me.send("lead", format!("{} ({report})", report.stdout().text().trim())).await?;
    Ok(())
}
