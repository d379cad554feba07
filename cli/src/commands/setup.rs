//! `unwedge setup`: prints a client's config, and where it goes.

use std::path::Path;

use clap::{Arg, ArgMatches, Args, Command};
use serde_json::{Value, json};
use unwedge_mcp::setup::{ConfigPart, ServerCommand};
use unwedge_tokio::Settings;

use super::mcp::McpArgs;
use crate::exit::{self, Failure};
use crate::output;

/// The flags of `unwedge mcp` whose value is a path.
const PATH_FLAGS: [&str; 3] = ["--tools", "--dir", "--socket"];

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
    client: Client,
    /// Print one JSON object, with each file's path and content
    #[arg(long)]
    json: bool,
    /// More flags for `unwedge mcp`
    #[arg(last = true, value_name = "FLAG")]
    flags: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Client {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Pi,
}

pub fn run(args: &SetupArgs, settings: &Settings) -> Result<(), Failure> {
    if args.client == Client::Pi && !args.flags.is_empty() {
        let cause = "pi uses our broker and no MCP server, so it takes no flags";
        return Err(Failure::new(exit::USAGE, cause));
    }

    let given = parse_mcp_flags(&args.flags)?;
    let mut flags = place_flags(settings, &given)?;
    flags.extend(scope_flags(settings, &given));
    flags.extend(with_absolute_paths(&args.flags)?);

    let server = ServerCommand { program: program()?, flags };
    let parts = match args.client {
        Client::Claude => server.for_claude(),
        Client::Codex => server.for_codex(),
        Client::Gemini => server.for_gemini(),
        Client::Opencode => server.for_opencode(),
        Client::Pi => vec![pi_config(&server.program)],
    };

    if args.json {
        let files: Value = parts.iter().map(part_as_json).collect();
        output::print_json(&json!({"files": files}))
    } else {
        let texts: Vec<String> = parts.iter().map(part_as_text).collect();
        output::print(texts.join("\n"))
    }
}

/// Parses `flags` as `unwedge mcp` will, so that a mistake shows now and not inside the client.
fn parse_mcp_flags(flags: &[String]) -> Result<ArgMatches, Failure> {
    // `McpArgs` lacks the global flags, which belong to the top-level command.
    let command = McpArgs::augment_args(Command::new("unwedge mcp").no_binary_name(true))
        .arg(Arg::new("dir").long("dir").conflicts_with("socket"))
        .arg(Arg::new("socket").long("socket"))
        .arg(Arg::new("scope").long("scope"));

    let matches = command.try_get_matches_from(flags);
    matches.map_err(|error| Failure::new(exit::USAGE, error.to_string().trim_end()))
}

/// The flags that lead the server to the broker of `settings`, unless the `given` flags choose one.
///
/// An MCP client passes few variables on to its server. So the broker must be named, unless it is
/// the one that the server would find with only `HOME`.
fn place_flags(settings: &Settings, given: &ArgMatches) -> Result<Vec<String>, Failure> {
    if given.contains_id("dir") || given.contains_id("socket") {
        return Ok(Vec::new());
    }
    // If our environment leads to no broker, as without `HOME`, there is none to name. The server
    // then goes by its own environment.
    let Ok(place) = settings.place() else { return Ok(Vec::new()) };

    let only_home = Settings::from_vars(std::env::vars_os().filter(|(name, _)| name == "HOME"));
    if only_home.place().is_ok_and(|default| default.socket() == place.socket()) {
        return Ok(Vec::new());
    }

    match place.folder() {
        Some(folder) => Ok(vec!["--dir".into(), path_as_text(folder)?]),
        None => Ok(vec!["--socket".into(), path_as_text(place.socket())?]),
    }
}

/// The flags that put the server in the scope of `settings`, unless the `given` flags choose one.
fn scope_flags(settings: &Settings, given: &ArgMatches) -> Vec<String> {
    match settings.scope() {
        None => Vec::new(),
        Some(_) if given.contains_id("scope") => Vec::new(),
        // As a word of its own, this scope would be taken for a flag.
        Some(scope) if scope.starts_with('-') => vec![format!("--scope={scope}")],
        Some(scope) => vec!["--scope".into(), scope],
    }
}

/// `words` with each path made absolute. A client starts the server in whatever folder it was opened
/// in, which may be a stranger's checkout.
fn with_absolute_paths(words: &[String]) -> Result<Vec<String>, Failure> {
    let mut rewritten = Vec::new();
    let mut follows_path_flag = false;

    for word in words {
        if follows_path_flag {
            rewritten.push(absolute(word)?);
        } else if let Some((flag, path)) = word.split_once('=')
            && PATH_FLAGS.contains(&flag)
        {
            rewritten.push(format!("{flag}={}", absolute(path)?));
        } else {
            rewritten.push(word.clone());
        }
        follows_path_flag = PATH_FLAGS.contains(&word.as_str());
    }
    Ok(rewritten)
}

/// A path that starts with `~` is not relative to the working folder, and stays as it is.
fn absolute(path: &str) -> Result<String, Failure> {
    if path.starts_with('~') {
        return Ok(path.to_owned());
    }
    match std::path::absolute(path) {
        Ok(absolute) => path_as_text(&absolute),
        Err(error) => Err(Failure::other(format_args!("cannot make {path:?} absolute: {error}"))),
    }
}

/// How a config should name this executable. The bare name stays right after an upgrade, so it is
/// used if `PATH` leads from it to this executable.
fn program() -> Result<String, Failure> {
    // If the system cannot tell our path, as without `/proc`, the bare name is all that we have.
    let Ok(executable) = std::env::current_exe().and_then(|path| path.canonicalize()) else {
        return Ok("unwedge".into());
    };

    // `canonicalize` fails for each folder that has no such file.
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&search_path)
        .find_map(|folder| folder.join("unwedge").canonicalize().ok());

    if on_path.as_ref() == Some(&executable) {
        Ok("unwedge".into())
    } else {
        path_as_text(&executable)
    }
}

fn path_as_text(path: &Path) -> Result<String, Failure> {
    match path.to_str() {
        Some(text) => Ok(text.into()),
        None => {
            Err(Failure::other(format_args!("no config can hold {path:?}, as it is not UTF-8")))
        }
    }
}

fn pi_config(program: &str) -> ConfigPart {
    let config = json!({"brokerCommand": program, "brokerArgs": ["broker", "--pi"]});
    ConfigPart::json(
        "~/.pi/agent/intercom/config.json",
        "It needs the pi-intercom extension.",
        &config,
    )
}

fn part_as_json(part: &ConfigPart) -> Value {
    json!({"path": part.path, "content": part.content})
}

/// The content, under comments with its path and its note.
fn part_as_text(part: &ConfigPart) -> String {
    let mut text = format!("# In {}\n", part.path);
    for line in part.note.lines() {
        text += &format!("# {line}\n");
    }
    text + &part.content
}
