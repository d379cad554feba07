//! `unwedge tools check`: what a server would make of some tool files.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::{Value, json};
use unwedge_tokio::Inert;

use super::catalog::Served;
use super::{Broken, Catalog, Source};
use crate::exit::{self, Failure};
use crate::json;
use crate::terminal::{self, Style};

const AFTER_HELP: &str = "\
Exit codes:
  0 every tool is sound; 1 a tool is broken, or PATH cannot be read; 2 usage

Examples:
  unwedge tools check ~/tools
  unwedge tools check --json tools.json | jq -r '.broken[].reason'";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// A folder of .json and .toml tool files, or one file
    path: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode, Failure> {
    let catalog = Source::new(&args.path).scan();
    let printed =
        if args.json { json::print(&catalog.to_json()) } else { exit::print(table(&catalog)) };
    // A reader that left early does not make the tools sound.
    if catalog.broken.is_empty() {
        printed.map(|()| ExitCode::SUCCESS)
    } else {
        Ok(exit::ERROR.into())
    }
}

impl Catalog {
    pub fn to_json(&self) -> Value {
        let served = |Served { tool, origin }: &Served| {
            json!({
                "name": tool.name,
                "description": tool.description,
                "input_schema": **tool.schema.json(),
                "file": origin.file.to_string_lossy(),
            })
        };
        let broken = |Broken { name, origin, flaw }: &Broken| json!({"name": name, "file": origin.file.to_string_lossy(), "reason": flaw.0});
        json!({
            "tools": self.served.values().map(served).collect::<Value>(),
            "broken": self.broken.iter().map(broken).collect::<Value>(),
        })
    }
}

fn table(catalog: &Catalog) -> String {
    let style = Style::for_stdout();
    let served = catalog.served.values().map(|Served { tool, origin }| {
        let note = match &*tool.ignored {
            [] => String::new(),
            fields => style.dim(&format!(" (unused fields: {})", Inert(&fields.join(", ")))),
        };
        ["ok".into(), tool.name.clone(), format!("{origin}{note}")]
    });
    let broken = catalog.broken.iter().map(|Broken { name, origin, flaw }| {
        let name = Inert(name.as_deref().unwrap_or("-")).to_string();
        ["broken".into(), name, format!("{origin}: {}", style.bold(&Inert(&flaw.0).to_string()))]
    });
    let (sound, unsound) = (catalog.served.len(), catalog.broken.len());
    let rows = terminal::table(&served.chain(broken).collect::<Vec<_>>());
    match unsound {
        0 => format!("{rows}{sound} ok\n"),
        _ => format!("{rows}{sound} ok, {unsound} broken\n"),
    }
}
