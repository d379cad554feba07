//! Each client's config for `unwedge mcp`, and where it goes.

use serde_json::{Value, json};
use strum::IntoEnumIterator;

use crate::tools::Builtin;

const WAKE: &str =
    "--wake starts a turn when a message comes, which costs tokens. Leave it out if you prefer.";
const NO_WAKE: &str = "An idle agent is woken only if you add a --wake-command.";

/// What goes into one file.
#[derive(Debug)]
pub struct Part {
    pub path: &'static str,
    pub note: &'static str,
    pub content: String,
}

impl Part {
    pub fn json(path: &'static str, note: &'static str, value: &Value) -> Self {
        Self { path, note, content: format!("{value:#}\n") }
    }
}

/// How a client is to start the server.
#[derive(Debug)]
pub struct Launch {
    pub program: String,
    /// Those of `unwedge mcp`.
    pub flags: Vec<String>,
}

impl Launch {
    pub fn for_claude(&self) -> Vec<Part> {
        let server =
            json!({"command": self.program, "args": self.waking_args(), "alwaysLoad": true});
        let tools: Value = asking_tools().map(|tool| format!("mcp__unwedge__{tool}")).collect();
        let note = "So that asks raise no dialog. Your own tools still do.";
        vec![
            Part::json("~/.claude.json", WAKE, &json!({"mcpServers": {"unwedge": server}})),
            Part::json("~/.claude/settings.json", note, &json!({"permissions": {"allow": tools}})),
        ]
    }

    pub fn for_codex(&self) -> Vec<Part> {
        let program = toml::Value::from(&*self.program);
        let args = toml::Value::from(self.waking_args());
        let mut content = format!(
            "[mcp_servers.unwedge]\ncommand = {program}\nargs = {args}\n\
             env_vars = [\"CODEX_HOME\", \"UNWEDGE_CALL\"]\n"
        );
        for tool in asking_tools() {
            content += &format!("tools.{tool}.approval_mode = \"approve\"\n");
        }
        vec![Part { path: "~/.codex/config.toml", note: WAKE, content }]
    }

    pub fn for_gemini(&self) -> Vec<Part> {
        let server = json!({"command": self.program, "args": self.args()});
        let config = json!({"mcpServers": {"unwedge": server}});
        vec![Part::json("~/.gemini/settings.json", NO_WAKE, &config)]
    }

    pub fn for_opencode(&self) -> Vec<Part> {
        let mut words = self.args();
        words.insert(0, &self.program);
        let config = json!({"mcp": {"unwedge": {"type": "local", "command": words}}});
        vec![Part::json("~/.config/opencode/opencode.json", NO_WAKE, &config)]
    }

    fn args(&self) -> Vec<&str> {
        ["mcp"].into_iter().chain(self.flags.iter().map(String::as_str)).collect()
    }

    fn waking_args(&self) -> Vec<&str> {
        let mut args = self.args();
        if !args.contains(&"--wake") {
            args.insert(1, "--wake");
        }
        args
    }
}

fn asking_tools() -> impl Iterator<Item = Builtin> {
    Builtin::iter().filter(|tool| tool.is_basic())
}
