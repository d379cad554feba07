//! What each client needs, and in which of its files.

use std::fmt;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use unwedge_adapter::internal::agent_shell_variables;
use unwedge_cli_common::agent;
use unwedge_mcp::tools::Builtin;

use super::edits::{Change, Edit, NAME, child};
use super::files::Home;
use super::guarding::command_line;
use super::launcher::{self, Launcher};
use super::program::Program;
use super::server::{ServerFlags, place_flags_in};
use super::workspace::Workspace;
use crate::commands::hook::PERMISSION_EVENT;
use crate::exit::Failure;

const WAKE_NOTE: &str =
    "--wake starts a turn when a message comes, which costs tokens. Leave it out if you prefer.";
const NO_WAKE_NOTE: &str = "An idle agent is woken only if you add a --wake-command.";
const PERMISSIONS_NOTE: &str = "So that asks raise no dialog. Your own tools still do.";
const NO_HOOKS: &str = "the status hooks are left out, as the path of unwedge or of its broker has a space or \
    punctuation, which the shells of Windows quote in different ways";
const PI_NOTE: &str = "It needs the pi-intercom extension.";

/// The events, besides a permission dialog, that have a hook. Each shows that the dialog has gone.
const CLAUDE_EVENTS: [&str; 5] =
    ["PreToolUse", "PostToolUse", "PostToolUseFailure", "UserPromptSubmit", "Stop"];
const CODEX_EVENTS: [&str; 5] =
    ["PreToolUse", "PostToolUse", "Interrupt", "UserPromptSubmit", "Stop"];

/// opencode reads all of these, and each overrides those before it.
const OPENCODE_FILES: [&str; 3] = ["config.json", "opencode.json", "opencode.jsonc"];

/// pi has no time limit of its own, so a command that cannot end is handed back after this long.
const PI_HAND_BACK: &str = "--hand-back=30s";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Client {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Pi,
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
            Self::Opencode => "opencode",
            Self::Pi => "pi",
        })
    }
}

/// The edits to one file that serve one purpose.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) path: PathBuf,
    pub(super) purpose: String,
    /// A comment for the user, if the part is printed.
    pub(super) note: &'static str,
    pub(super) edits: Vec<Edit>,
}

impl Part {
    fn new(path: PathBuf, purpose: impl Into<String>, edits: Vec<Edit>) -> Self {
        Self { path, purpose: purpose.into(), note: "", edits }
    }

    fn with_note(self, note: &'static str) -> Self {
        Self { note, ..self }
    }
}

/// All that a client is to have.
#[derive(Debug)]
pub(super) struct Plan {
    pub(super) parts: Vec<Part>,
    pub(super) program: Program,
    pub(super) launcher: Option<Launcher>,
    /// The arguments of the MCP server, which pi does not have.
    pub(super) server_args: Option<Vec<String>>,
    /// A line for each setting of the user's that turns a part of ours off. We leave those alone.
    pub(super) obstacles: Vec<String>,
}

impl Client {
    /// Its name on our command line.
    pub(super) fn name(self) -> String {
        self.to_possible_value().expect("none is skipped").get_name().into()
    }

    /// The name of our folder for this client. Each profile, with its own config folder, has another.
    pub(super) fn profile_name(self, home: &Home) -> String {
        let folder = self.folder(home);
        if folder == self.folder(&home.ignoring_variables()) {
            return self.name();
        }
        let digest = Sha256::digest(folder.components().as_path().as_os_str().as_encoded_bytes());
        format!(
            "{}-{:08x}",
            self.name(),
            u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])
        )
    }

    pub(super) fn next_step(self) -> String {
        match self {
            Self::Codex => "Restart Codex. It asks you once to trust the hooks.".into(),
            Self::Pi => "Restart pi. Asks also need its pi-intercom extension.".into(),
            _ => format!("Restart {self}."),
        }
    }

    /// What a client needs for asks alone, with a part for each file.
    pub(super) fn parts_for_asks(
        self,
        home: &Home,
        program: &str,
        flags: &ServerFlags,
    ) -> Vec<Part> {
        self.ask_parts(home, program, &flags.args(None, self.can_be_woken()))
    }

    /// Servers that we have guarded stay so, even without `guard`.
    pub(super) fn plan(
        self,
        home: &Home,
        program: Program,
        flags: &ServerFlags,
        guard: bool,
        workspace: &mut Workspace<'_>,
    ) -> Result<Plan, Failure> {
        let entry = self.present_entry(home, workspace)?;
        let mut server_args = None;
        if self.server_table().is_some() {
            server_args = Some(flags.args(command_line(&entry).as_deref(), self.can_be_woken()));
        }
        let mut parts =
            self.ask_parts(home, &program.path, server_args.as_deref().unwrap_or_default());

        let place = server_args.as_deref().map(place_flags_in).unwrap_or_default();
        let command = |words: &[&str]| {
            let mut command = vec![program.path.clone()];
            command.extend(words.iter().map(|&word| word.to_owned()));
            command.extend_from_slice(&place);
            command
        };

        let mut launcher = None;
        if let Some((path, setting)) = self.shell_setting(home) {
            let shell = self.real_shell(home, &path, &setting, workspace)?;
            let words: &[&str] =
                if self == Self::Pi { &["shell", PI_HAND_BACK] } else { &["shell"] };
            let new = Launcher::new(workspace.own_folder(), &shell, &command(words))?;
            parts.push(Part::new(path, "the shell", vec![Edit::Set(setting, json!(new.path))]));
            launcher = Some(new);
        }

        if self == Self::Codex {
            parts.push(codex_variables(self.server_file(home)));
        }
        let mut obstacles = self.obstacles(home, &entry, workspace)?;
        if let Some((file, events)) = self.hook_events() {
            match hook_line(&command(&["hook", &self.name()])) {
                Some(line) => parts.push(hooks(self.folder(home).join(file), &line, events)),
                None => obstacles.push(NO_HOOKS.into()),
            }
        }

        parts.extend(self.guard_parts(home, &program.path, guard, workspace)?);
        Ok(Plan { parts, program, launcher, server_args, obstacles })
    }

    /// The name of the file with its hooks, and the events that get one.
    fn hook_events(self) -> Option<(&'static str, &'static [&'static str])> {
        match self {
            Self::Claude => Some(("settings.json", &CLAUDE_EVENTS)),
            Self::Codex => Some(("hooks.json", &CODEX_EVENTS)),
            Self::Gemini | Self::Opencode | Self::Pi => None,
        }
    }

    /// Our entry among the client's servers as it is now, or null.
    fn present_entry(self, home: &Home, workspace: &mut Workspace<'_>) -> Result<Value, Failure> {
        let mut entry = Value::Null;
        let Some(table) = self.server_table() else { return Ok(entry) };
        for file in self.files_like(&self.server_file(home)) {
            if let Some(found) = workspace.config(&file)?.document.get(&keys([table, NAME])) {
                entry = found.clone();
            }
        }
        Ok(entry)
    }

    fn obstacles(
        self,
        home: &Home,
        entry: &Value,
        workspace: &mut Workspace<'_>,
    ) -> Result<Vec<String>, Failure> {
        let mut obstacles = Vec::new();
        if entry["enabled"] == false {
            obstacles.push(format!(
                "`enabled` turns the MCP server off, in {}",
                home.show(&self.server_file(home))
            ));
        }
        if self == Self::Claude {
            let path = self.folder(home).join("settings.json");
            let settings = workspace.config(&path)?.document.get(&[]).expect("it has a root");
            if settings["disableAllHooks"] == true {
                obstacles.push(format!(
                    "`disableAllHooks` turns the status hooks off, in {}",
                    home.show(&path)
                ));
            }
            let mut rules = settings["permissions"]["deny"].as_array().into_iter().flatten();
            if rules.any(|rule| rule == "mcp__unwedge" || rule == "mcp__unwedge__*") {
                obstacles
                    .push(format!("`permissions.deny` denies all asks, in {}", home.show(&path)));
            }
        }
        Ok(obstacles)
    }

    fn can_be_woken(self) -> bool {
        matches!(self, Self::Claude | Self::Codex)
    }

    fn folder(self, home: &Home) -> PathBuf {
        match self {
            Self::Claude => home.folder("CLAUDE_CONFIG_DIR", ".claude"),
            Self::Codex => home.folder("CODEX_HOME", ".codex"),
            Self::Gemini => home.folder("GEMINI_CLI_HOME", "").join(".gemini"),
            Self::Opencode => home.folder("XDG_CONFIG_HOME", ".config").join("opencode"),
            Self::Pi => home.folder("PI_CODING_AGENT_DIR", ".pi/agent"),
        }
    }

    /// The file that names our server, or for pi our broker.
    fn server_file(self, home: &Home) -> PathBuf {
        let folder = self.folder(home);
        match self {
            Self::Claude => home.folder("CLAUDE_CONFIG_DIR", "").join(".claude.json"),
            Self::Codex => folder.join("config.toml"),
            Self::Gemini => folder.join("settings.json"),
            Self::Opencode if folder.join("opencode.jsonc").exists() => {
                folder.join("opencode.jsonc")
            }
            Self::Opencode => folder.join("opencode.json"),
            Self::Pi => folder.join("intercom/config.json"),
        }
    }

    /// The files that can have the same settings as the one at `path`. Each overrides those before it.
    fn files_like(self, path: &Path) -> Vec<PathBuf> {
        if self == Self::Opencode {
            OPENCODE_FILES.iter().map(|name| path.with_file_name(name)).collect()
        } else {
            vec![path.into()]
        }
    }

    fn server_table(self) -> Option<&'static str> {
        match self {
            Self::Claude | Self::Gemini => Some("mcpServers"),
            Self::Codex => Some("mcp_servers"),
            Self::Opencode => Some("mcp"),
            Self::Pi => None,
        }
    }

    fn ask_parts(self, home: &Home, program: &str, args: &[String]) -> Vec<Part> {
        let path = self.server_file(home);
        let Some(table) = self.server_table() else {
            let edits = vec![
                Edit::Set(keys(["brokerCommand"]), json!(program)),
                Edit::Set(keys(["brokerArgs"]), json!(["broker", "--pi"])),
            ];
            return vec![Part::new(path, "the broker", edits).with_note(PI_NOTE)];
        };

        let field = |name: &str| keys([table, NAME, name]);
        let mut edits = if self == Self::Opencode {
            let words = [&[program.into()], args].concat();
            vec![
                Edit::Set(field("type"), json!("local")),
                Edit::Set(field("command"), json!(words)),
            ]
        } else {
            vec![Edit::Set(field("command"), json!(program)), Edit::Set(field("args"), json!(args))]
        };
        let mut permissions = None;
        if self == Self::Claude {
            // Claude Code then shows the tools to its model from the start, not only after a search.
            edits.push(Edit::Default(field("alwaysLoad"), json!(true)));
            let allow = |tool| {
                Edit::Add(keys(["permissions", "allow"]), json!(format!("mcp__{NAME}__{tool}")))
            };
            let settings = self.folder(home).join("settings.json");
            let part =
                Part::new(settings, "permission to ask", Builtin::messaging().map(allow).collect());
            permissions = Some(part.with_note(PERMISSIONS_NOTE));
        } else if self == Self::Codex {
            // Codex passes a server only the variables that are listed. A wake-up by `codex queue` needs
            // `CODEX_HOME`, and `UNWEDGE_CALL` tells which session waits for this agent.
            edits.extend(
                ["CODEX_HOME", "UNWEDGE_CALL"]
                    .map(|name| Edit::Add(field("env_vars"), json!(name))),
            );
            for tool in Builtin::messaging() {
                let approval = keys([table, NAME, "tools", &tool.to_string(), "approval_mode"]);
                edits.push(Edit::Default(approval, json!("approve")));
            }
        }

        let note = if self.can_be_woken() { WAKE_NOTE } else { NO_WAKE_NOTE };
        let mut parts = vec![Part::new(path, "the MCP server", edits).with_note(note)];
        parts.extend(permissions);
        parts
    }

    /// The file and the keys that name the client's shell. Only a hook that rewrites each command could get
    /// into the shell of Codex or Gemini CLI, and that would defeat their permission rules.
    fn shell_setting(self, home: &Home) -> Option<(PathBuf, Vec<String>)> {
        let settings = self.folder(home).join("settings.json");
        match self {
            // `unwedge shell` needs Unix.
            _ if cfg!(windows) => None,
            Self::Claude => Some((settings, keys(["env", "CLAUDE_CODE_SHELL"]))),
            Self::Opencode => Some((self.server_file(home), keys(["shell"]))),
            Self::Pi => Some((settings, keys(["shellPath"]))),
            Self::Codex | Self::Gemini => None,
        }
    }

    /// The shell that the client would use without us, given the file and the keys of its setting.
    fn real_shell(
        self,
        home: &Home,
        path: &Path,
        setting: &[String],
        workspace: &mut Workspace<'_>,
    ) -> Result<PathBuf, Failure> {
        let mut chosen = None;
        for file in self.files_like(path) {
            chosen = workspace.config(&file)?.users_value(setting).or(chosen);
        }
        launcher::find_shell(&self.shell_candidates(home, chosen))
    }

    /// The shells that the client would try without us, in its order. `chosen` is from its settings.
    fn shell_candidates(self, home: &Home, chosen: Option<Value>) -> Vec<String> {
        let mut shells = Vec::new();
        if let Some(Value::String(shell)) = chosen {
            match shell.strip_prefix("~/") {
                Some(rest) => shells.push(home.path().join(rest).to_string_lossy().into()),
                None => shells.push(shell),
            }
        }

        let usual: &[&str] = match self {
            Self::Claude => {
                shells.extend(agent::variable("CLAUDE_CODE_SHELL"));
                shells.extend(agent::variable("SHELL"));
                shells.retain(|shell| shell.contains("bash") || shell.contains("zsh"));
                &["zsh", "/bin/zsh", "bash", "/bin/bash"]
            }
            Self::Opencode => {
                shells.extend(agent::variable("SHELL"));
                shells.retain(|shell| {
                    !Path::new(shell).ends_with("fish") && !Path::new(shell).ends_with("nu")
                });
                if cfg!(target_os = "macos") { &["/bin/zsh"] } else { &["bash", "/bin/sh"] }
            }
            _ => &["/bin/bash", "bash", "sh"],
        };
        shells.extend(usual.iter().map(|&shell| shell.to_owned()));
        shells
    }

    fn guard_parts(
        self,
        home: &Home,
        program: &str,
        guard_all: bool,
        workspace: &mut Workspace<'_>,
    ) -> Result<Vec<Part>, Failure> {
        let Some(table) = self.server_table() else { return Ok(Vec::new()) };
        let mut parts = Vec::new();
        for path in self.files_like(&self.server_file(home)) {
            let config = workspace.config(&path)?;
            let members = |keys: &[String]| match config.document.get(keys) {
                Some(Value::Object(members)) => {
                    members.keys().map(|key| child(keys, key)).collect()
                }
                _ => Vec::new(),
            };

            // `claude mcp add` puts a server under its project, by default.
            let mut servers = members(&keys([table]));
            for project in members(&keys(["projects"])) {
                servers.extend(members(&child(&project, table)));
            }
            for server in servers {
                let is_its_guard = |change: &Change| matches!(change, Change::Guard { keys, .. } if *keys == server);
                let name = server.last().expect("it is a member");
                if name != NAME && (guard_all || config.changes.iter().any(is_its_guard)) {
                    let purpose = format!("the guard for {name:?}");
                    parts.push(Part::new(
                        path.clone(),
                        purpose,
                        vec![Edit::Guard(server, program.into())],
                    ));
                }
            }
        }
        Ok(parts)
    }
}

/// A hook's command, as a line for the client's shell.
///
/// On Windows that shell may be bash, PowerShell or `cmd`. No way of quoting suits all three, so there is a line
/// only if no word needs any.
fn hook_line(command: &[String]) -> Option<String> {
    if !cfg!(windows) {
        // If the program has gone, the shell's complaint and its exit code must not reach the client either.
        return Some(format!("{} 2>/dev/null || true", launcher::join(command)));
    }
    let words: Vec<String> = command.iter().map(|word| word.replace('\\', "/")).collect();
    let is_plain = |character: char| character.is_alphanumeric() || "/:._-~".contains(character);
    if words.iter().all(|word| word.chars().all(is_plain)) { Some(words.join(" ")) } else { None }
}

fn hooks(path: PathBuf, line: &str, events: &[&str]) -> Part {
    let add = |event: &&str| Edit::Hook(keys(["hooks", event]), line.into());
    Part::new(path, "the status hooks", [PERMISSION_EVENT].iter().chain(events).map(add).collect())
}

fn codex_variables(path: PathBuf) -> Part {
    let set = |(name, value)| {
        Edit::Default(keys(["shell_environment_policy", "set", name]), json!(value))
    };
    Part::new(path, "the shell's variables", agent_shell_variables().map(set).collect())
}

fn keys<const N: usize>(keys: [&str; N]) -> Vec<String> {
    keys.map(String::from).into()
}
