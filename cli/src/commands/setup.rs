//! `unwedge setup`: prints a client's config, and where it goes.

use std::path::Path;

use clap::{Arg, ArgMatches, Args, Command};
use serde_json::{Value, json};
use unwedge_mcp::setup::{Launch, Part};
use unwedge_tokio::Settings;

use super::mcp::McpArgs;
use crate::shared::exit::{self, Failure};

const AFTER_HELP: &str = "\
It changes no file. Merge each part into the file that it names.

Examples:
  unwedge setup claude
  unwedge setup codex -- --as reviewer --tools ~/tools";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct SetupArgs {
    /// The client
    #[arg(ignore_case = true)]
    client: Target,
    /// Print one JSON object, with each file's path and content
    #[arg(long)]
    json: bool,
    /// More flags for `unwedge mcp`
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Target {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Pi,
}

pub fn run(args: &SetupArgs, settings: &Settings) -> Result<(), Failure> {
    if args.client == Target::Pi && !args.flags.is_empty() {
        return Err(Failure::new(
            exit::USAGE,
            "pi uses our broker and no MCP server, so it takes no flags",
        ));
    }
    let mcp = McpArgs::augment_args(Command::new("unwedge mcp").no_binary_name(true));
    let [dir, socket, scope] =
        ["dir", "socket", "scope"].map(|global| Arg::new(global).long(global));
    let given = (mcp.args([dir.conflicts_with("socket"), socket, scope]))
        .try_get_matches_from(&args.flags)
        .map_err(|error| Failure::new(exit::USAGE, error.to_string().trim_end()))?;
    let flags = [broker_flags(settings, &given)?, with_absolute_paths(&args.flags)?].concat();
    let launch = Launch { program: program()?, flags };
    let parts = match args.client {
        Target::Claude => launch.for_claude(),
        Target::Codex => launch.for_codex(),
        Target::Gemini => launch.for_gemini(),
        Target::Opencode => launch.for_opencode(),
        Target::Pi => {
            let config = json!({"brokerCommand": launch.program, "brokerArgs": ["broker", "--pi"]});
            let note = "It needs the pi-intercom extension.";
            vec![Part::json("~/.pi/agent/intercom/config.json", note, &config)]
        }
    };
    if args.json {
        let file = |part: &Part| json!({"path": part.path, "content": part.content});
        return exit::print_json(&json!({"files": parts.iter().map(file).collect::<Value>()}));
    }
    let text = |Part { path, note, content }: &Part| {
        let note: String = note.lines().map(|line| format!("# {line}\n")).collect();
        format!("# In {path}\n{note}{content}")
    };
    exit::print(Vec::from_iter(parts.iter().map(text)).join("\n"))
}

/// Clients pass on few variables, so a broker that was chosen is named in flags, unless those are `given`.
fn broker_flags(settings: &Settings, given: &ArgMatches) -> Result<Vec<String>, Failure> {
    let mut flags = Vec::new();
    let only_home = Settings::from_vars(std::env::var_os("HOME").map(|home| ("HOME", home)));
    if !given.contains_id("dir")
        && !given.contains_id("socket")
        && let Ok(place) = settings.place()
        && !only_home.place().is_ok_and(|default| default.socket() == place.socket())
    {
        match place.folder() {
            Some(folder) => flags.extend(["--dir".into(), text_of(folder)?]),
            None => flags.extend(["--socket".into(), text_of(place.socket())?]),
        }
    }
    match settings.scope().filter(|_| !given.contains_id("scope")) {
        // As a word of its own, it would be taken for a flag.
        Some(scope) if scope.starts_with('-') => flags.push(format!("--scope={scope}")),
        Some(scope) => flags.extend(["--scope".into(), scope]),
        None => {}
    }
    Ok(flags)
}

/// A client starts the server in whatever folder it is opened in, which may be a stranger's checkout.
fn with_absolute_paths(flags: &[String]) -> Result<Vec<String>, Failure> {
    let takes_path = |flag: &str| ["--tools", "--dir", "--socket"].contains(&flag);
    let absolute = |path: &str| match std::path::absolute(path) {
        Ok(whole) if !path.starts_with('~') => text_of(&whole),
        _ => Ok(path.to_owned()),
    };
    let word = |(at, word): (usize, &String)| match word.split_once('=') {
        _ if at > 0 && takes_path(&flags[at - 1]) => absolute(word),
        Some((flag, path)) if takes_path(flag) => Ok(format!("{flag}={}", absolute(path)?)),
        _ => Ok(word.clone()),
    };
    flags.iter().enumerate().map(word).collect()
}

/// `unwedge` if that finds this program, which stays right after an upgrade; or else its path.
fn program() -> Result<String, Failure> {
    let real = |path: &Path| path.canonicalize().ok();
    let Some(own) = std::env::current_exe().ok().as_deref().and_then(real) else {
        return Ok("unwedge".into());
    };
    let search = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&search).find_map(|folder| real(&folder.join("unwedge")));
    if found.as_ref() == Some(&own) { Ok("unwedge".into()) } else { text_of(&own) }
}

fn text_of(path: &Path) -> Result<String, Failure> {
    let unwritable =
        || Failure::other(format_args!("no config can hold {path:?}, as it is not UTF-8"));
    path.to_str().map(Into::into).ok_or_else(unwritable)
}
