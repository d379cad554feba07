//! `unwedge broker`: runs the broker in this process.

use std::ffi::OsString;
use std::time::Duration;

use unwedge_adapter::internal::LOG_FILE;
use unwedge_cli_common::descriptors;
use unwedge_cli_common::limits::parse_timeout;
use unwedge_cli_common::signals::StopSignals;
use unwedge_tokio::{BindError, Broker, Place, Settings};

use crate::exit::{self, Failure};
use crate::output::log::LogFile;
use crate::output::stderr::Destination;
use crate::output::{self, stderr};

/// How long a broker that a client has started outlasts its last session. It is a guess at the gap
/// between a script's commands, which then need not each start a broker.
const AUTO_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

const AFTER_HELP: &str = r#"The other commands start a broker when they need one, so this is for services and for pi.

Examples:
  unwedge broker --dir ~/agents
  In pi-intercom's config.json: {"brokerCommand": "unwedge", "brokerArgs": ["broker", "--pi"]}"#;

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct BrokerArgs {
    /// The timeout for asks that name none [default: 10m] [env: UNWEDGE_ASK_TIMEOUT, PI_INTERCOM_ASK_TIMEOUT_MS]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, allow_hyphen_values = true)]
    ask_timeout: Option<Duration>,
    /// Exit once no session has been connected for this long [default: never; 5s with --pi or --auto]
    #[arg(long, value_name = "TIME", value_parser = parse_timeout, allow_hyphen_values = true)]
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
    // Each session takes a descriptor.
    descriptors::raise_limit(u64::MAX);

    let broker = bind(&args, settings).await?;
    stderr::start_writer(log_destination(&args, broker.place()));

    let pid = std::process::id();
    tracing::info!("broker {pid} listens on {}", broker.place().socket().display());
    if args.pi {
        // pi may have stopped reading, which is no reason to stop serving.
        output::print_best_effort(format!("Intercom broker started (pid: {pid})\n"));
    }

    // The broker is faster as an async task of its own. Waking the future that `block_on` runs would
    // take extra system calls, and would poll the signal listeners each time as well.
    let mut serving = tokio::spawn(broker.run());
    let ended = tokio::select! {
        ended = &mut serving => ended,
        _ = stop.recv() => {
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

async fn bind(args: &BrokerArgs, settings: &Settings) -> Result<Broker, Failure> {
    let mut builder = Broker::builder(settings.clone());
    if args.pi {
        builder = builder.pi_defaults();
    }
    if let Some(timeout) = args.ask_timeout {
        builder = builder.ask_timeout(timeout);
    }
    if let Some(idle_timeout) = args.exit_when_idle {
        builder = builder.exit_when_idle(idle_timeout);
    } else if args.auto {
        builder = builder.exit_when_idle(AUTO_IDLE_TIMEOUT);
    }

    match builder.bind().await {
        Ok(broker) => Ok(broker),
        // Clients that start at the same time each start a broker. All but one lose that race, and
        // their messages would only clutter the winner's log.
        Err(BindError::AlreadyRunning { .. }) if args.auto => Err(Failure::quiet(exit::ERROR)),
        Err(error) => Err(Failure::other(error)),
    }
}

/// With `--auto`, a client has started the broker detached, so it logs only to the file in its
/// folder. With just `--pi`, pi may or may not read its stderr, so it logs to both. With neither,
/// it logs to stderr. Under `--socket` the broker has no folder, and so no file.
fn log_destination(args: &BrokerArgs, place: &Place) -> Destination {
    let file = place.folder().map(|folder| LogFile::new(folder.join(LOG_FILE)));
    match file {
        Some(file) if args.auto => Destination::File(file),
        None if args.auto => Destination::Nowhere,
        Some(file) if args.pi => Destination::StderrAndFile(file),
        _ => Destination::Stderr,
    }
}
