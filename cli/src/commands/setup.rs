//! `unwedge setup`: prints a client's config, and where it goes.

use std::path::Path;

use clap::{Arg, Args, Command};
use serde_json::{Value, json};
use strum::IntoEnumIterator;
use unwedge_tokio::Settings;

use super::mcp::McpArgs;
use crate::shared::exit::{self, Failure};
use crate::tools::Builtin;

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

/// What goes into one file.
struct Part {
    path: &'static str,
    note: &'static str,
    content: String,
}

pub fn run(args: &SetupArgs, settings: &Settings) -> Result<(), Failure> {
    if args.client == Target::Pi && !args.flags.is_empty() {
        return Err(Failure::new(
            exit::USAGE,
            "pi uses our broker and no MCP server, so it takes no flags",
        ));
    }
    let mcp = McpArgs::augment_args(Command::new("unwedge mcp").no_binary_name(true));
    let mcp = mcp.args(["dir", "socket", "scope"].map(|global| Arg::new(global).long(global)));
    mcp.try_get_matches_from(&args.flags)
        .map_err(|error| Failure::new(exit::USAGE, error.to_string().trim_end()))?;
    let parts = args.parts(settings);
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

impl SetupArgs {
    fn parts(&self, settings: &Settings) -> Vec<Part> {
        const WAKE: &str = "--wake starts a turn when a message comes, which costs tokens. Leave it out if you prefer.";
        const NO_WAKE: &str = "An idle agent is woken only if you add a --wake-command.";
        let (program, args) = (program(), self.server_args(settings));
        let part = |path, note, value: Value| Part { path, note, content: format!("{value:#}\n") };
        let asking = || Builtin::iter().filter(|tool| tool.is_basic());
        match self.client {
            Target::Claude => {
                let server = json!({"command": program, "args": args, "alwaysLoad": true});
                let tools: Value = asking().map(|tool| format!("mcp__unwedge__{tool}")).collect();
                let note = "So that asks raise no dialog. Your own tools still do.";
                vec![
                    part("~/.claude.json", WAKE, json!({"mcpServers": {"unwedge": server}})),
                    part("~/.claude/settings.json", note, json!({"permissions": {"allow": tools}})),
                ]
            }
            Target::Codex => {
                // JSON's strings and arrays of them are TOML too.
                let (program, args) = (json!(program), json!(args));
                let mut content = format!(
                    "[mcp_servers.unwedge]\ncommand = {program}\nargs = {args}\n\
                     env_vars = [\"CODEX_HOME\", \"UNWEDGE_CALL\"]\n"
                );
                content.extend(
                    asking().map(|tool| format!("tools.{tool}.approval_mode = \"approve\"\n")),
                );
                vec![Part { path: "~/.codex/config.toml", note: WAKE, content }]
            }
            Target::Gemini => {
                let config = json!({"mcpServers": {"unwedge": {"command": program, "args": args}}});
                vec![part("~/.gemini/settings.json", NO_WAKE, config)]
            }
            Target::Opencode => {
                let server = json!({"type": "local", "command": ([vec![program], args].concat())});
                vec![part(
                    "~/.config/opencode/opencode.json",
                    NO_WAKE,
                    json!({"mcp": {"unwedge": server}}),
                )]
            }
            Target::Pi => {
                let config = json!({"brokerCommand": program, "brokerArgs": ["broker", "--pi"]});
                vec![part(
                    "~/.pi/agent/intercom/config.json",
                    "It needs the pi-intercom extension.",
                    config,
                )]
            }
        }
    }

    /// Clients pass on few variables, so a broker that was chosen is named in flags.
    fn server_args(&self, settings: &Settings) -> Vec<String> {
        let mut args = vec!["mcp".to_owned()];
        let wakes = matches!(self.client, Target::Claude | Target::Codex);
        args.extend(
            (wakes && !self.flags.iter().any(|it| it == "--wake")).then(|| "--wake".into()),
        );
        let default =
            Settings::from_vars(std::env::var_os("HOME").map(|home| ("HOME", home))).place().ok();
        if let Some(place) =
            settings.place().ok().filter(|it| default.is_none_or(|own| own.socket() != it.socket()))
        {
            let (flag, path) =
                place.folder().map_or(("--socket", place.socket()), |it| ("--dir", it));
            args.extend([flag.into(), path.to_string_lossy().into()]);
        }
        args.extend(settings.scope().into_iter().flat_map(|scope| ["--scope".into(), scope]));
        [args, with_absolute_paths(&self.flags)].concat()
    }
}

/// A client starts the server in whatever folder it is opened in, which may be a stranger's checkout.
fn with_absolute_paths(flags: &[String]) -> Vec<String> {
    let takes_path = |flag: &str| ["--tools", "--dir", "--socket"].contains(&flag);
    let absolute = |path: &str| match std::path::absolute(path) {
        Ok(whole) if !path.starts_with('~') => whole.to_string_lossy().into(),
        _ => path.to_owned(),
    };
    let word = |(at, word): (usize, &String)| match word.split_once('=') {
        _ if at > 0 && takes_path(&flags[at - 1]) => absolute(word),
        Some((flag, path)) if takes_path(flag) => format!("{flag}={}", absolute(path)),
        _ => word.clone(),
    };
    flags.iter().enumerate().map(word).collect()
}

/// `unwedge` if that finds this program, which stays right after an upgrade; or else its path.
fn program() -> String {
    let real = |path: &Path| path.canonicalize().ok();
    let Some(own) = std::env::current_exe().ok().as_deref().and_then(real) else {
        return "unwedge".into();
    };
    let search = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&search).find_map(|folder| real(&folder.join("unwedge")));
    if found.as_ref() == Some(&own) { "unwedge".into() } else { own.to_string_lossy().into() }
}
