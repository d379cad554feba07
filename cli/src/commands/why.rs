//! `unwedge why`: says what a tree of processes is waiting for.

use unwedge_tokio::{Diagnosis, Inert};

use crate::exit::Failure;
use crate::output::{self, terminal};

const AFTER_HELP: &str = "\
It sends no signal, and needs no privileges and no broker.

Examples:
  unwedge why $(pgrep -n cargo)
  unwedge why 4242 --json | jq -r '.processes[0].waiting_for.kind'";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct WhyArgs {
    /// A process of this user. Its descendants are included
    pid: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(args: WhyArgs) -> Result<(), Failure> {
    let diagnosis = unwedge_tokio::why(args.pid).await.map_err(Failure::other)?;
    if args.json {
        output::print_json(&serde_json::json!({
            "summary": diagnosis.to_string(),
            "deadlock": diagnosis.is_deadlock(),
            "processes": diagnosis.processes(),
        }))
    } else {
        output::print(to_text(&diagnosis))
    }
}

/// The summary, and below it a table with a row for each process.
fn to_text(diagnosis: &Diagnosis) -> String {
    let mut rows = vec![["PID", "COMMAND", "KIND", "DETAIL"].map(String::from)];
    for process in diagnosis.processes() {
        rows.push([
            process.pid().to_string(),
            Inert(process.command()).to_string(),
            process.waiting_for().kind().as_str().into(),
            process.waiting_for().detail().into(),
        ]);
    }
    format!("{diagnosis}\n\n{}", terminal::table(&rows))
}
