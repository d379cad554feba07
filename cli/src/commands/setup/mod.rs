//! `unwedge setup`: gives a client its config, checks it, or takes it out again.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`clients`] | What each client needs, and in which of its files |
//! | [`server`], [`launcher`], [`program`] | The server's arguments, the shell's launcher, and our own path |
//! | [`edits`], [`guarding`], [`document`] | Changing the text of a config, and changing it back |
//! | [`workspace`], [`files`] | Reading and writing the files, with the record of our changes |
//! | [`trial`] | Trying what was set up |

mod clients;
mod document;
mod edits;
mod files;
mod guarding;
mod launcher;
mod program;
mod server;
#[cfg(test)]
mod tests;
mod trial;
mod workspace;

use serde_json::{Value, json};
use unwedge_tokio::Settings;

use self::clients::{Client, Part, Plan};
use self::document::{Document, Format};
use self::edits::Config;
use self::files::{Home, file_error};
use self::program::Program;
use self::server::ServerFlags;
use self::workspace::Workspace;
use crate::exit::{self, Failure};
use crate::output::{self, stderr};

const AFTER_HELP: &str = "\
With no flag it changes no file, and prints the config for asks alone. --write also protects the
client's own shell. It keeps the server's flags if you give none.

Examples:
  unwedge setup claude --write
  unwedge setup codex --write --guard -- --as reviewer --tools ~/tools
  unwedge setup pi --undo";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct SetupArgs {
    /// The client
    #[arg(ignore_case = true)]
    client: Client,
    /// Merge our parts into the client's own files, and say what changed
    #[arg(long, groups = ["action", "planning"])]
    write: bool,
    /// With --write or --check: also put `unwedge guard` before the client's other stdio servers
    #[arg(long, requires = "planning")]
    guard: bool,
    /// Do not have a message start a turn in an idle Claude Code or Codex, which costs tokens
    #[arg(long, conflicts_with = "undo")]
    no_wake: bool,
    /// Take out what --write has put in, and nothing else
    #[arg(long, group = "action", conflicts_with = "flags")]
    undo: bool,
    /// Try the set-up, and exit with 1 if anything is missing
    #[arg(long, groups = ["action", "planning"])]
    check: bool,
    /// Print one JSON object, with each file's path and content
    #[arg(long, group = "action")]
    json: bool,
    /// More flags for `unwedge mcp`
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<String>,
}

pub async fn run(args: &SetupArgs, settings: &Settings) -> Result<(), Failure> {
    let client = args.client;
    if client == Client::Pi && !args.flags.is_empty() {
        let cause = "pi uses our broker and no MCP server, so it takes no flags";
        return Err(Failure::new(exit::USAGE, cause));
    }
    let flags = ServerFlags::new(&args.flags, args.no_wake, settings)?;
    if !(args.write || args.undo || args.check) {
        return print(
            &client.parts_for_asks(&Home::or_tilde(), &program::short_name()?, &flags),
            args.json,
        );
    }

    let home = Home::find()?;
    let mut workspace = Workspace::open(&home, client)?;
    if args.undo {
        return undo(workspace, client);
    }

    let program = Program::find(&home, workspace.own_folder())?;
    let plan = client.plan(&home, program, &flags, args.guard, &mut workspace)?;
    let differences = workspace.apply(&plan)?;
    if args.check {
        return check(client, &plan, &differences).await;
    }

    workspace.save()?;
    for obstacle in &plan.obstacles {
        stderr::inform(obstacle);
    }
    if differences.is_empty() {
        return output::print(format!("{client} is set up already, so nothing has changed.\n"));
    }
    let mut text = String::new();
    for difference in &differences {
        text += &format!("Wrote {}: {}.\n", difference.file, difference.purposes.join(", "));
        for keys in &difference.replaced {
            text += &format!("  It replaces `{keys}`, which --undo puts back.\n");
        }
    }
    output::print(format!("{text}{}\n", client.next_step()))
}

fn undo(mut workspace: Workspace<'_>, client: Client) -> Result<(), Failure> {
    if !workspace.has_record() {
        return output::print(format!(
            "Nothing has been written for {client}, so there is nothing to undo.\n"
        ));
    }
    let lines = workspace.undo()?;
    output::print(format!("{lines}Restart {client}, if it is running.\n"))
}

async fn check(
    client: Client,
    plan: &Plan,
    differences: &[workspace::Difference],
) -> Result<(), Failure> {
    let mut text = String::new();
    for difference in differences {
        text += &format!("missing: {}, in {}\n", difference.purposes.join(", "), difference.file);
    }
    // What is not there cannot be tried.
    if !differences.is_empty() {
        output::print(format!(
            "{text}Each is absent or out of date. To mend that, give --write in place of --check.\n"
        ))?;
        return exit::with_code(exit::ERROR);
    }

    let mut code = 0;
    text += &format!("ok: {client}'s files have our parts\n");
    for result in trial::run(plan).await {
        match result {
            Ok(line) => text += &format!("ok: {line}\n"),
            Err(line) => {
                text += &format!("failed: {line}\n");
                code = exit::ERROR;
            }
        }
    }
    output::print(text)?;
    exit::with_code(code)
}

/// Prints each part as it would be in a new file.
fn print(parts: &[Part], as_json: bool) -> Result<(), Failure> {
    let home = Home::or_tilde();
    let mut files = Vec::new();
    let mut texts = Vec::new();
    for part in parts {
        let path = home.show(&part.path);
        let format = Format::of(&part.path);
        let document = Document::parse(format, format.empty_text().into()).expect("it is empty");
        let mut config = Config { document, changes: Vec::new() };
        for edit in &part.edits {
            config.apply(edit).map_err(|error| file_error(&part.path, error))?;
        }

        let content = config.document.text();
        files.push(json!({"path": path, "content": content}));
        texts.push(format!("# In {path}\n# {}\n{content}", part.note));
    }

    if as_json {
        output::print_json(&json!({"files": Value::from(files)}))
    } else {
        output::print(texts.join("\n"))
    }
}
