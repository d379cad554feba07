//! `unwedge tools check`: lists the sound and the broken tools at a path.

use std::path::{Path, PathBuf};

use unwedge_mcp::tools::{Broken, Catalog, Served, Source, serve_as_child};
use unwedge_tokio::Inert;

use crate::shared::exit::{self, Failure};
use crate::shared::terminal::{self, BOLD, DIM, styled};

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
    Check {
        /// A folder of .json and .toml tool files, or one file
        path: PathBuf,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Internal: the child in which the server checks what may be costly
    #[command(hide = true)]
    Validate,
}

pub async fn run(command: ToolsCommand) -> Result<(), Failure> {
    match command {
        ToolsCommand::Check { path, json } => exit::off_thread(move || check(&path, json)).await,
        ToolsCommand::Validate => match serve_as_child().map_err(Failure::other)? {
            true => Ok(()),
            false => Err(Failure::quiet(exit::ERROR)),
        },
    }
}

fn check(path: &Path, json: bool) -> Result<(), Failure> {
    let catalog = Source::new(path).scan();
    let printed =
        if json { exit::print_json(&catalog.to_json()) } else { exit::print(table(&catalog)) };
    // A reader that left early does not make the tools sound.
    if catalog.broken.is_empty() { printed } else { Err(Failure::quiet(exit::ERROR)) }
}

fn table(catalog: &Catalog) -> String {
    let note = |label: &str, names: &[String]| match names {
        [] => String::new(),
        _ => styled(DIM, format!(" ({label}: {})", Inert(&names.join(", ")))),
    };
    let served = catalog.served.values().flat_map(|Served { tool, origin }| {
        let notes =
            note("unused fields", &tool.ignored) + &note("any type", &tool.schema.untyped());
        let warning =
            |text: String| ["warning".into(), tool.name.clone(), Inert(&text).to_string()];
        let line = ["ok".into(), tool.name.clone(), format!("{origin}{notes}")];
        [line].into_iter().chain(tool.schema.warnings().into_iter().map(warning))
    });
    let broken = catalog.broken.iter().map(|Broken { name, origin, error }| {
        let name = Inert(name.as_deref().unwrap_or("-")).to_string();
        ["broken".into(), name, format!("{origin}: {}", styled(BOLD, Inert(&error.message)))]
    });
    let rows = terminal::table(&served.chain(broken).collect::<Vec<_>>());
    match (catalog.served.len(), catalog.broken.len()) {
        (sound, 0) => format!("{rows}{sound} ok\n"),
        (sound, unsound) => format!("{rows}{sound} ok, {unsound} broken\n"),
    }
}
