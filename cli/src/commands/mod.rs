//! The command line, with a module for each subcommand.

mod ask;
mod broker;
mod graph;
mod guard;
mod list;
mod lock;
mod mcp;
mod one_shot;
mod program;
mod run;
mod serve;
mod setup;
mod status;
mod tools;

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use unwedge_tokio::{Place, Settings};

use crate::shared::exit::{self, Failure};
use crate::shared::{log, terminal};

/// Keeps AI agents from hanging: on each other, or on a tool.
#[derive(Debug, Parser)]
#[command(name = "unwedge", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Subcommand,
    #[command(flatten)]
    place: PlaceFlags,
}

// Deferred, so that a start builds the flags of one subcommand and not of all.
#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub enum Subcommand {
    /// Run a program, with limits on its time and output
    Run(Box<run::RunArgs>),
    /// Ask a session, and print its reply. An ask that would deadlock is refused at once
    Ask(ask::AskArgs),
    /// Send a session a message, without waiting
    Send(ask::SendArgs),
    /// Run a program while holding a lock, or one of several slots. A wait that would deadlock is refused at once
    Lock(lock::LockArgs),
    /// Be a session that runs a program for each message
    Serve(Box<serve::ServeArgs>),
    /// List the sessions, and what each is waiting for
    List(list::ListArgs),
    /// Show who waits for whom
    Graph(graph::GraphArgs),
    /// Show which broker is used and why, with its limits and counters
    Status(status::StatusArgs),
    /// Be an MCP server on stdio, with your own tools and asks between agents
    Mcp(Box<mcp::McpArgs>),
    /// Run a stdio MCP server so that it cannot hang its client, and restart it if it dies
    Guard(guard::GuardArgs),
    /// Print the config that connects a client, and where it goes
    Setup(setup::SetupArgs),
    /// Work with the tool files that `mcp` serves
    #[command(subcommand)]
    Tools(tools::ToolsCommand),
    /// Run the broker in the foreground
    Broker(broker::BrokerArgs),
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(unwedge completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Which broker")]
struct PlaceFlags {
    /// The broker's folder [env: UNWEDGE_DIR]
    #[arg(long, global = true, value_name = "FOLDER")]
    dir: Option<PathBuf>,
    /// Connect to this socket, and never start a broker [env: UNWEDGE_SOCKET]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// See only the sessions of this scope [env: UNWEDGE_SCOPE, PI_INTERCOM_SCOPE_ID]
    #[arg(long, global = true, value_name = "NAME")]
    scope: Option<String>,
}

impl PlaceFlags {
    /// The environment's settings, with these flags on top.
    fn settings(self) -> Settings {
        let mut settings = Settings::from_env();
        if let Some(place) = self.socket.map(Place::at_socket).or(self.dir.map(Place::in_folder)) {
            settings = settings.with_place(place);
        }
        if let Some(scope) = self.scope {
            settings = settings.with_scope(scope);
        }
        settings
    }
}

impl Cli {
    /// Parses the process's arguments, or prints why not.
    pub fn from_env() -> Result<Self, Failure> {
        // clap misses a conflict between a flag before the subcommand and one after it.
        let parsed = Self::try_parse().and_then(|cli| match (&cli.place.dir, &cli.place.socket) {
            (Some(_), Some(_)) => Err(Self::command()
                .error(ErrorKind::ArgumentConflict, "--dir cannot be used with --socket")),
            _ => Ok(cli),
        });
        parsed.map_err(|error| {
            match error.use_stderr() {
                true if terminal::takes_styles(std::io::stderr()) => {
                    log::say(error.render().ansi().to_string())
                }
                true => log::say(error.render().to_string()),
                false => _ = error.print(),
            }
            // Under `run` and `lock`, every low code belongs to the child.
            let lenient = Self::command().ignore_errors(true).try_get_matches();
            let running =
                lenient.is_ok_and(|it| matches!(it.subcommand_name(), Some("run" | "lock")));
            Failure::quiet(match (error.use_stderr(), running) {
                (false, _) => 0,
                (true, false) => exit::USAGE,
                (true, true) => exit::RUN_FAILED,
            })
        })
    }

    pub async fn run(self) -> Result<(), Failure> {
        let settings = self.place.settings();
        match self.command {
            Subcommand::Run(args) => run::run(*args, &settings).await,
            Subcommand::Ask(args) => ask::ask(args, &settings).await,
            Subcommand::Send(args) => ask::send(args, &settings).await,
            Subcommand::Lock(args) => lock::run(args, &settings).await,
            Subcommand::Serve(args) => serve::run(*args, &settings).await,
            Subcommand::List(args) => list::run(args, &settings).await,
            Subcommand::Graph(args) => graph::run(args, &settings).await,
            Subcommand::Status(args) => status::run(args, &settings).await,
            Subcommand::Mcp(args) => mcp::run(*args, &settings).await,
            Subcommand::Guard(args) => guard::run(args).await,
            Subcommand::Tools(command) => tools::run(command).await,
            Subcommand::Setup(args) => setup::run(&args, &settings),
            Subcommand::Broker(args) => broker::run(args, &settings).await,
            Subcommand::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "unwedge", &mut script);
                exit::print(script)
            }
        }
    }
}
