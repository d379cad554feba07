//! The config with which each known client starts `unwedge mcp`, as `unwedge setup` prints it.

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::tools::Builtin;

const WAKE_COMMENT: &str =
    "--wake starts a turn when a message comes, which costs tokens. Leave it out if you prefer.";
const NO_WAKE_COMMENT: &str = "An idle agent is woken only if you add a --wake-command.";
const PERMISSIONS_COMMENT: &str = "So that asks raise no dialog. Your own tools still do.";

/// The part of a client's config that goes into one file.
#[derive(Debug)]
pub struct ConfigPart {
    /// The file, with `~` for the home folder.
    pub path: &'static str,
    /// A comment for the user.
    pub note: &'static str,
    pub content: String,
}

impl ConfigPart {
    /// A part whose content is `value`, as indented JSON.
    pub fn json(path: &'static str, note: &'static str, value: &Value) -> Self {
        Self { path, note, content: format!("{value:#}\n") }
    }
}

/// The command with which a client is to start the server.
///
/// ```
/// use unwedge_mcp::setup::ServerCommand;
///
/// let server = ServerCommand { program: "unwedge".into(), flags: vec!["--as=reviewer".into()] };
/// for part in server.for_codex() {
///     println!("Add to {}:\n{}", part.path, part.content);
/// }
/// ```
#[derive(Debug)]
pub struct ServerCommand {
    /// The name or path of the `unwedge` program.
    pub program: String,
    /// The flags for `unwedge mcp`.
    pub flags: Vec<String>,
}

impl ServerCommand {
    /// Turns on `--wake`, and lets the messaging tools run with no permission dialog.
    pub fn for_claude(&self) -> Vec<ConfigPart> {
        // `alwaysLoad` has Claude Code show the tools to its model from the start, not only once
        // the model has searched for them.
        let server =
            json!({"command": self.program, "args": self.args_with_wake(), "alwaysLoad": true});
        let config = json!({"mcpServers": {"unwedge": server}});

        // Claude Code calls a server's tool `mcp__SERVER__TOOL`.
        let allowed: Value =
            messaging_tools().map(|tool| format!("mcp__unwedge__{tool}")).collect();
        let settings = json!({"permissions": {"allow": allowed}});
        vec![
            ConfigPart::json("~/.claude.json", WAKE_COMMENT, &config),
            ConfigPart::json("~/.claude/settings.json", PERMISSIONS_COMMENT, &settings),
        ]
    }

    /// Turns on `--wake`, and lets the messaging tools run with no permission dialog.
    pub fn for_codex(&self) -> Vec<ConfigPart> {
        let program = toml::Value::from(self.program.as_str());
        let args = toml::Value::from(self.args_with_wake());
        // Codex passes a server only the variables that are listed. A wake-up by `codex queue`
        // needs `CODEX_HOME`, and `UNWEDGE_CALL` tells which session waits for this agent.
        let mut content = format!(
            "[mcp_servers.unwedge]\ncommand = {program}\nargs = {args}\n\
             env_vars = [\"CODEX_HOME\", \"UNWEDGE_CALL\"]\n"
        );
        for tool in messaging_tools() {
            content += &format!("tools.{tool}.approval_mode = \"approve\"\n");
        }
        vec![ConfigPart { path: "~/.codex/config.toml", note: WAKE_COMMENT, content }]
    }

    /// Leaves out `--wake`, which works only for Claude Code and Codex.
    pub fn for_gemini(&self) -> Vec<ConfigPart> {
        let server = json!({"command": self.program, "args": self.args()});
        let config = json!({"mcpServers": {"unwedge": server}});
        vec![ConfigPart::json("~/.gemini/settings.json", NO_WAKE_COMMENT, &config)]
    }

    /// Leaves out `--wake`, which works only for Claude Code and Codex.
    pub fn for_opencode(&self) -> Vec<ConfigPart> {
        let mut command = vec![self.program.as_str()];
        command.extend(self.args());
        let config = json!({"mcp": {"unwedge": {"type": "local", "command": command}}});
        vec![ConfigPart::json("~/.config/opencode/opencode.json", NO_WAKE_COMMENT, &config)]
    }

    fn args(&self) -> Vec<&str> {
        let mut args = vec!["mcp"];
        args.extend(self.flags.iter().map(String::as_str));
        args
    }

    fn args_with_wake(&self) -> Vec<&str> {
        let mut args = self.args();
        if !args.contains(&"--wake") {
            // The flag goes right after the subcommand `mcp`.
            args.insert(1, "--wake");
        }
        args
    }
}

fn messaging_tools() -> impl Iterator<Item = Builtin> {
    Builtin::iter().filter(|tool| tool.is_messaging())
}
