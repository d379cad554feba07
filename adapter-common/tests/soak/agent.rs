//! An agent in a process of its own. It does one thing at a time, so it answers nobody while it
//! waits, and a cycle that the broker let through would hang.

use std::io::BufRead;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use futures_lite::future::or;
use unwedge_adapter::internal::Runtime;
use unwedge_adapter::{AskError, Session, Settings};

use crate::{AGENTS, on_smol, on_tokio};

/// Once this is set, the agent only answers, and starts no more waits.
static QUIET: AtomicBool = AtomicBool::new(false);

/// Takes its name and its seed from the first line of stdin. The next line asks for quiet, and the
/// end of stdin ends the process. It prints what happens to it.
#[test]
#[ignore = "the soak starts it"]
fn main() {
    if std::env::var_os("UNWEDGE_SOAK_AGENT").is_none() {
        return;
    }
    let first_line = std::io::stdin().lock().lines().next().unwrap().unwrap();
    let (name, seed) = first_line.split_once(' ').unwrap();
    let seed: u64 = seed.parse().unwrap();
    std::thread::spawn(|| {
        for _line in std::io::stdin().lines() {
            QUIET.store(true, Ordering::Relaxed);
        }
        std::process::exit(0);
    });

    let settings = Settings::from_env();
    let rng = Rng::with_seed(seed);
    if seed.is_multiple_of(2) {
        on_smol(async {
            run_agent(unwedge_smol::Session::builder(settings).name(name), rng).await;
        });
    } else {
        on_tokio(async {
            run_agent(unwedge_tokio::Session::builder(settings).name(name), rng).await;
        });
    }
}

async fn run_agent<R: Runtime>(builder: unwedge_adapter::SessionBuilder<R>, mut rng: Rng) {
    let me = builder.connect().await.unwrap();
    let mut has_settled = false;
    loop {
        let quiet = QUIET.load(Ordering::Relaxed);
        if quiet && !has_settled {
            has_settled = true;
            println!("\nsettled {}", me.me());
        }
        let message = within_a_moment(me.recv()).await.map(|open| open.expect("it was closed"));
        if !quiet && rng.bool() {
            let outcome = wait_for_someone(&me, &mut rng).await;
            println!("\n{outcome}");
        }
        if let Some(ask) = message
            && ask.expects_reply()
        {
            me.reply(&ask, ask.text()).await.expect("an answer is delivered or queued");
        }
    }
}

/// The ways in which an agent waits for another.
#[derive(Clone, Copy, PartialEq)]
enum WaitStyle {
    Declared,
    DroppedAsk,
    ShortAsk,
    Ask,
}

/// Waits for a random agent in a random way, and names the outcome.
async fn wait_for_someone<R: Runtime>(me: &Session<R>, rng: &mut Rng) -> &'static str {
    let other = format!("agent{}", rng.usize(..AGENTS));
    let question = rng.u64(..).to_string();
    let style = match rng.u8(..8) {
        0 => WaitStyle::Declared,
        1 => WaitStyle::DroppedAsk,
        2 => WaitStyle::ShortAsk,
        _ => WaitStyle::Ask,
    };

    let ask = me.ask(&other, &question);
    let outcome = match style {
        WaitStyle::Declared => match me.wait_for(&other).await {
            Ok(mut guard) => {
                within_a_moment(guard.ended()).await;
                return "declared";
            }
            Err(error) => Err(error),
        },
        WaitStyle::DroppedAsk => match within_a_moment(ask).await {
            Some(outcome) => outcome,
            None => return "dropped",
        },
        WaitStyle::ShortAsk => ask.timeout(Duration::from_millis(1)).await,
        WaitStyle::Ask => ask.await,
    };
    match outcome {
        Ok(reply) => {
            assert_eq!(reply.text(), question, "the answer to another question");
            "answered"
        }
        Err(AskError::Deadlock { cycle, .. }) if cycle.sessions().len() > 2 => "ring",
        Err(AskError::Deadlock { .. }) => "refused",
        Err(AskError::TimedOut { .. }) if style == WaitStyle::ShortAsk => "expired",
        Err(AskError::PeerLeft { .. }) => "left",
        // The other agent has been killed, and is being started again.
        Err(
            AskError::NotFound { .. } | AskError::NotConnected { .. } | AskError::Ambiguous { .. },
        ) => "disconnected",
        Err(error) => panic!("{error}"),
    }
}

async fn within_a_moment<T>(work: impl Future<Output = T>) -> Option<T> {
    let late = async {
        smol::Timer::after(Duration::from_millis(2)).await;
        None
    };
    or(async { Some(work.await) }, late).await
}
