//! `unwedge broker`: runs the broker in this process.

use std::ffi::OsString;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use unwedge_adapter::internal::LOG_FILE;
use unwedge_tokio::{BindError, Broker, Settings};

use crate::shared::exit::{self, Failure};
use crate::shared::signals::StopSignals;
use crate::shared::{flags, log};

const AFTER_HELP: &str = r#"The other commands start a broker when they need one, so this is for services and for pi.

Examples:
  unwedge broker --dir ~/agents
  In pi-intercom's config.json: {"brokerCommand": "unwedge", "brokerArgs": ["broker", "--pi"]}"#;

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct BrokerArgs {
    /// The timeout for asks that name none [default: 10m] [env: UNWEDGE_ASK_TIMEOUT, PI_INTERCOM_ASK_TIMEOUT_MS]
    #[arg(long, value_name = "TIME", value_parser = flags::timeout, allow_hyphen_values = true)]
    ask_timeout: Option<Duration>,
    /// Exit once no session has been connected for this long [default: never; 5s with --pi or --auto]
    #[arg(long, value_name = "TIME", value_parser = flags::timeout, allow_hyphen_values = true)]
    exit_when_idle: Option<Duration>,
    /// Stand in for pi-intercom's broker, with its defaults
    #[arg(long)]
    pi: bool,
    /// Run as a client starts it: exit when idle, and log to broker.log in the folder
    #[arg(long)]
    auto: bool,
    /// What pi adds to the command line; ignored
    #[arg(requires = "pi")]
    script: Option<OsString>,
}

pub async fn run(args: BrokerArgs, settings: &Settings) -> Result<(), Failure> {
    let mut stop = StopSignals::listen().map_err(Failure::other)?;
    raise_descriptor_limit();
    let mut builder = Broker::builder(settings.clone());
    if args.pi {
        builder = builder.pi_defaults();
    }
    if let Some(timeout) = args.ask_timeout {
        builder = builder.ask_timeout(timeout);
    }
    if let Some(idle) = args.exit_when_idle.or(args.auto.then_some(Duration::from_secs(5))) {
        builder = builder.exit_when_idle(idle);
    }
    let broker = builder.bind().await.map_err(|error| match error {
        // Clients that start at once each start a broker. That is no news for the winner's log.
        BindError::AlreadyRunning { .. } if args.auto => Failure::quiet(exit::ERROR),
        error => Failure::other(error),
    })?;
    let (place, pid) = (broker.place(), std::process::id());
    let log_file = place.folder().map(|folder| folder.join(LOG_FILE));
    log::start(log_file.filter(|_| args.auto || args.pi), (!args.auto).then(std::io::stderr));
    tracing::info!("broker {pid} listens on {}", place.socket().display());
    if args.pi {
        // pi may have stopped reading, which is no reason to stop serving.
        let _ = exit::print(format!("Intercom broker started (pid: {pid})\n"));
    }
    // As a task it is woken without the system calls that waking the main future takes, and
    // without a look at the signals.
    let mut serving = tokio::spawn(broker.run());
    let ended = tokio::select! {
        ended = &mut serving => ended,
        _ = stop.next() => {
            serving.abort();
            serving.await
        }
    };
    match ended {
        Ok(()) => {}
        Err(error) if error.is_cancelled() => tracing::info!("broker {pid} exits on a signal"),
        Err(panic) => return Err(Failure::other(panic)),
    }
    Ok(())
}

/// Each session takes a descriptor, and the usual soft limit is 1,024.
fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // macOS reports no maximum, yet refuses more than this.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(10_240)), maximum });
}
