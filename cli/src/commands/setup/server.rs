//! The arguments with which a client is to start `unwedge mcp`.

use clap::{Arg, ArgMatches, Args, Command};
use serde_json::Value;
use unwedge_tokio::Settings;

use super::files::path_as_text;
use crate::commands::mcp::McpArgs;
use crate::exit::{self, Failure};

/// The flags of `unwedge mcp` whose value is a path.
const PATH_FLAGS: [&str; 3] = ["--tools", "--dir", "--socket"];

/// The flags that choose a broker, and a scope on it.
const PLACE_FLAGS: [&str; 3] = ["dir", "socket", "scope"];

/// The flags for the server.
#[derive(Debug)]
pub(super) struct ServerFlags {
    /// Those that lead to the broker that this command would use.
    implied: Vec<String>,
    /// Those after `--`.
    given: Vec<String>,
    no_wake: bool,
}

impl ServerFlags {
    pub(super) fn new(
        given: &[String],
        no_wake: bool,
        settings: &Settings,
    ) -> Result<Self, Failure> {
        let matches = parse_mcp_flags(given)?;
        let implied = [place_flags(settings, &matches)?, scope_flags(settings, &matches)].concat();
        Ok(Self { implied, given: with_absolute_paths(given)?, no_wake })
    }

    /// The server's arguments. If no flags were given, the `present` ones stay, with the user's `--as` and
    /// `--tools` among them. Only a broker or scope that the user has chosen since is added.
    pub(super) fn args(&self, present: Option<&[&Value]>, can_wake: bool) -> Vec<String> {
        if self.given.is_empty()
            && let Some(mut words) = present.and_then(from_subcommand_on)
        {
            if self.no_wake {
                words.retain(|word| word != "--wake");
            }
            let names_a_place = !place_flags_in(&words).is_empty();
            return if names_a_place { words } else { [words, self.implied.clone()].concat() };
        }

        let mut args = vec!["mcp".into()];
        if can_wake && !self.no_wake && !self.given.iter().any(|flag| flag == "--wake") {
            args.push("--wake".into());
        }
        [args, self.implied.clone(), self.given.clone()].concat()
    }
}

/// A server's command line from `mcp` on. Words such as `npx -y` may come before the program.
fn from_subcommand_on(words: &[&Value]) -> Option<Vec<String>> {
    let start = words.iter().position(|&word| word == "mcp")?;
    words[start..].iter().map(|word| word.as_str().map(String::from)).collect()
}

/// Those of a server's arguments that the shell and the hooks need too, to report to its broker.
pub(super) fn place_flags_in(args: &[String]) -> Vec<String> {
    let Ok(matches) = parse_mcp_flags(&args[1..]) else { return Vec::new() };
    let flag = |name: &&str| Some(format!("--{name}={}", matches.get_one::<String>(name)?));
    PLACE_FLAGS.iter().filter_map(flag).collect()
}

/// Parses `flags` as `unwedge mcp` will, so that a mistake shows now and not inside the client.
fn parse_mcp_flags(flags: &[String]) -> Result<ArgMatches, Failure> {
    // `McpArgs` lacks the global flags, which belong to the top-level command.
    let command = McpArgs::augment_args(Command::new("unwedge mcp").no_binary_name(true))
        .arg(Arg::new("dir").long("dir").conflicts_with("socket"))
        .arg(Arg::new("socket").long("socket"))
        .arg(Arg::new("scope").long("scope"));

    let matches = command.try_get_matches_from(flags);
    matches.map_err(|error| {
        Failure::new(exit::USAGE, error.to_string().trim_start_matches("error: ").trim_end())
    })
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

    let only_home = Settings::from_vars(
        std::env::vars_os().filter(|(name, _)| name == unwedge_adapter::internal::HOME),
    );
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
