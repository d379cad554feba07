//! `unwedge tools check`: lists the sound and the broken tools at a path.

use std::path::PathBuf;

use unwedge_mcp::tools::{Broken, Catalog, Served, Source, validate_stdin};
use unwedge_tokio::Inert;

use crate::exit::{self, Failure};
use crate::output;
use crate::output::terminal::{self, BOLD, DIM, styled};

const AFTER_HELP: &str = "\
Exit codes:
  0 every tool is sound; 1 a tool is broken, or PATH cannot be read; 2 usage

Examples:
  unwedge tools check ~/tools
  unwedge tools check --json tools.json | jq -r '.broken[].reason'";

#[derive(Debug, clap::Subcommand)]
pub enum ToolsCommand {
    /// List each tool's state, and fail if any is broken
    #[command(after_help = AFTER_HELP)]
    Check(CheckArgs),
    /// Internal: the child process in which `mcp` does the schema checks that may be slow
    #[command(hide = true)]
    Validate,
}

#[derive(Debug, clap::Args)]
pub struct CheckArgs {
    /// A folder of .json and .toml tool files, or one file
    path: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub async fn run(command: ToolsCommand) -> Result<(), Failure> {
    match command {
        ToolsCommand::Check(args) => output::off_thread(move || check(&args)).await,
        ToolsCommand::Validate => {
            // `validate_stdin` prints what is wrong. `mcp/src/tools/schema/child.rs` reads that
            // only if we exit with 1.
            let is_valid = validate_stdin().map_err(Failure::other)?;
            if is_valid { Ok(()) } else { Err(Failure::quiet(exit::ERROR)) }
        }
    }
}

fn check(args: &CheckArgs) -> Result<(), Failure> {
    let catalog = Source::new(&args.path).scan();
    let printed = if args.json {
        output::print_json(&catalog.to_json())
    } else {
        output::print(as_text(&catalog))
    };

    // A broken tool decides the exit code, even if the reader of stdout has left early.
    if !catalog.broken.is_empty() {
        return Err(Failure::quiet(exit::ERROR));
    }
    printed
}

/// A row for each tool and each warning, and a line with the totals.
fn as_text(catalog: &Catalog) -> String {
    let mut rows = Vec::new();
    for Served { tool, origin } in catalog.served.values() {
        let unused = remark("unused fields", &tool.ignored);
        let untyped = remark("any type", &tool.schema.untyped());
        rows.push(["ok".into(), tool.name.clone(), format!("{origin}{unused}{untyped}")]);

        for warning in tool.schema.warnings() {
            rows.push(["warning".into(), tool.name.clone(), Inert(&warning).to_string()]);
        }
    }
    for Broken { name, origin, error } in &catalog.broken {
        let name = Inert(name.as_deref().unwrap_or("-")).to_string();
        let reason = styled(BOLD, Inert(&error.message));
        rows.push(["broken".into(), name, format!("{origin}: {reason}")]);
    }

    let table = terminal::table(&rows);
    let sound_count = catalog.served.len();
    match catalog.broken.len() {
        0 => format!("{table}{sound_count} ok\n"),
        broken_count => format!("{table}{sound_count} ok, {broken_count} broken\n"),
    }
}

/// Such as ` (unused fields: a, b)`, or nothing if there are no `names`.
fn remark(label: &str, names: &[String]) -> String {
    if names.is_empty() {
        return String::new();
    }
    styled(DIM, format!(" ({label}: {})", Inert(&names.join(", "))))
}
