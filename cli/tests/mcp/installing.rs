//! `unwedge setup --write`, `--check` and `--undo`, on a user's files.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::common::{Sandbox, UNWEDGE};
use crate::has;

const CLIENTS: [&str; 5] = ["claude", "codex", "gemini", "opencode", "pi"];

/// A home with the command installed in `~/bin`, as a link.
struct User(Sandbox);

impl User {
    fn new() -> Self {
        let user = Self(Sandbox::new());
        fs::create_dir(user.path("bin")).unwrap();
        symlink(UNWEDGE, user.path("bin/unwedge")).unwrap();
        user
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.home().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    fn command(&self, words: &str) -> Command {
        let mut command = self.0.command(self.path("bin/unwedge").to_str().unwrap());
        command.arg("setup").args(words.split(' ')).env("SHELL", "/bin/bash");
        command
    }

    #[track_caller]
    fn setup(&self, words: &str) -> String {
        expect(0, &mut self.command(words))
    }

    /// Each file and folder, with its mode and content.
    fn tree(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let mut tree = BTreeMap::new();
        let mut folders = vec![self.0.home().to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
                let (path, metadata) = (entry.path(), entry.metadata().unwrap());
                let content =
                    if metadata.is_file() { fs::read(&path).unwrap() } else { Vec::new() };
                if metadata.is_dir() {
                    folders.push(path.clone());
                }
                tree.insert(path, (metadata.mode(), content));
            }
        }
        tree
    }
}

/// Returns both streams.
#[track_caller]
fn expect(code: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{text}");
    text
}

fn with_settings() -> User {
    let user = User::new();
    let servers =
        r#"{"files": {"command": "npx", "args": ["fs"]}, "web": {"url": "http://localhost"}}"#;
    user.write(
        ".claude.json",
        &format!(
            r#"{{"mcpServers": {servers}, "projects": {{"/a.b": {{"mcpServers": {servers}}}}}}}"#
        ),
    );
    user.write(
        ".claude/settings.json",
        r#"{"permissions": {"allow": ["Read", "mcp__unwedge__ask"]}}"#,
    );
    user.write(".codex/config.toml", "[shell_environment_policy]\nset = { PAGER = 'mine' }\n[mcp_servers.files]\ncommand = 'npx'\n");
    user.write(".gemini/settings.json", &format!("// Mine.\r\n{{\"mcpServers\": {servers}}}\r\n"));
    user.write(
        ".config/opencode/opencode.json",
        r#"{"shell": "sh", "mcp": {"files": {"command": ["npx"]}}}"#,
    );
    user.write(".config/opencode/opencode.jsonc", "{\n  // Mine.\n}\n");
    user.write(".pi/agent/settings.json", r#"{"shellPath": "/bin/sh"}"#);
    user
}

#[test]
fn a_second_write_changes_nothing_and_an_undo_restores_all() {
    for user in [User::new(), with_settings()] {
        for client in CLIENTS {
            let before = user.tree();
            has(
                &expect(1, &mut user.command(&format!("{client} --check"))),
                &["missing: ", "--write"],
            );
            assert_eq!(user.tree(), before);

            has(&user.setup(&format!("{client} --write --guard")), &["Wrote ~/.", "Restart"]);
            let written = user.tree();
            for flags in ["--write --guard", "--write"] {
                has(&user.setup(&format!("{client} {flags}")), &["nothing has changed"]);
                assert_eq!(user.tree(), written);
            }

            user.setup(&format!("{client} --undo"));
            assert_eq!(user.tree(), before, "{client}");
            has(&user.setup(&format!("{client} --undo")), &["nothing to undo"]);
        }
    }
}

#[test]
fn it_grants_only_asking_guards_only_local_servers_and_keeps_the_users_choices() {
    let user = with_settings();
    let program = user.path("bin/unwedge");
    user.setup("claude --write");
    assert_eq!(user.json(".claude.json")["mcpServers"]["files"]["command"], "npx");
    has(&expect(1, &mut user.command("claude --check --guard")), &["the guard for \"files\""]);
    user.setup("claude --write --guard");

    let config = user.json(".claude.json");
    for servers in [&config["mcpServers"], &config["projects"]["/a.b"]["mcpServers"]] {
        assert_eq!(
            servers["files"],
            json!({"command": program, "args": ["guard", "--", "npx", "fs"]})
        );
        assert_eq!(servers["web"], json!({"url": "http://localhost"}));
    }
    let tools =
        ["ask", "sessions", "send", "reply", "wait"].map(|tool| format!("mcp__unwedge__{tool}"));
    assert_eq!(
        user.json(".claude/settings.json")["permissions"],
        json!({"allow": ([&["Read".into()], &tools[..]].concat())})
    );

    user.setup("codex --write");
    has(&user.read(".codex/config.toml"), &["PAGER = 'mine'", "GIT_EDITOR = \"true\""]);
    has(&user.setup("pi --write"), &["It replaces `shellPath`", "setup/pi/sh:"]);
    has(
        &user.setup("opencode --write"),
        &["opencode.jsonc: the MCP server, the shell", "setup/opencode/sh:"],
    );
}

#[test]
fn waking_can_be_left_out_and_then_stays_out() {
    let wakes = |user: &User| user.read(".claude.json").contains("--wake");
    let (user, newcomer) = (User::new(), User::new());
    user.setup("claude --write");
    assert!(wakes(&user));
    for user in [user, newcomer] {
        user.setup("claude --write --no-wake");
        user.setup("claude --write");
        assert!(!wakes(&user));
    }
}

#[test]
fn the_servers_flags_stay_until_others_are_given() {
    let user = User::new();
    user.write(
        ".gemini/settings.json",
        r#"{"mcpServers": {"unwedge": {"command": "unwedge", "args": ["mcp", "--as", "old"]}}}"#,
    );
    let args = || user.json(".gemini/settings.json")["mcpServers"]["unwedge"]["args"].take();
    user.setup("gemini --write");
    assert_eq!(args(), json!(["mcp", "--as", "old", "--dir", user.0.dir()]));
    user.setup("gemini --write -- --as new");
    user.setup("gemini --write");
    assert_eq!(args(), json!(["mcp", "--dir", user.0.dir(), "--as", "new"]));
    user.setup("gemini --undo");
    assert_eq!(args(), json!(["mcp", "--as", "old"]));
}

#[test]
fn links_and_modes_stay() {
    let user = User::new();
    user.write("dotfiles/settings.json", "{}");
    fs::set_permissions(user.path("dotfiles/settings.json"), fs::Permissions::from_mode(0o664))
        .unwrap();
    fs::create_dir(user.path(".claude")).unwrap();
    symlink("../dotfiles/settings.json", user.path(".claude/settings.json")).unwrap();
    symlink("dotfiles/missing.json", user.path(".claude.json")).unwrap();
    let before = user.tree();

    user.setup("claude --write");
    assert!(
        user.path(".claude/settings.json").is_symlink() && user.path(".claude.json").is_symlink()
    );
    let mode = |name| fs::metadata(user.path(name)).unwrap().mode() & 0o777;
    assert_eq!((mode("dotfiles/settings.json"), mode("dotfiles/missing.json")), (0o664, 0o600));
    has(&user.read("dotfiles/settings.json"), &["CLAUDE_CODE_SHELL"]);
    user.setup("claude --undo");
    assert_eq!(user.tree(), before);
}

/// Never change `golden/setup-v3`: it is what `setup claude --write --guard` of 0.2.0 has left with users.
#[test]
fn a_set_up_of_the_release_still_runs_commands_and_can_be_undone() {
    const LAUNCHER: &str = ".local/share/unwedge/setup/claude/bash";
    let user = User::new();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/mcp/golden/setup-v3");
    for (name, path) in [
        ("claude.json", ".claude.json"),
        ("settings.json", ".claude/settings.json"),
        ("changes.json", ".local/share/unwedge/setup/claude/changes.json"),
        ("launcher", LAUNCHER),
    ] {
        let text = fs::read_to_string(fixture.join(name)).unwrap();
        user.write(path, &text.replace("@HOME@", user.0.home().to_str().unwrap()));
    }

    let mut launcher = user.0.command("bash");
    assert_eq!(expect(0, launcher.arg(user.path(LAUNCHER)).args(["-c", "echo $PAGER"])), "cat\n");
    user.setup("claude --undo");
    let notes = json!({"command": "notes-server", "args": ["--all"]});
    assert_eq!(user.json(".claude.json"), json!({"mcpServers": {"notes": notes}}));
    assert_eq!(
        user.json(".claude/settings.json"),
        json!({"env": {"CLAUDE_CODE_SHELL": "/bin/bash"}})
    );
    assert!(!user.path(LAUNCHER).exists());
}

#[test]
fn a_hard_link_stays() {
    let user = User::new();
    user.write(".claude/settings.json", "{}");
    fs::hard_link(user.path(".claude/settings.json"), user.path("dotfile")).unwrap();
    let before = user.tree();

    user.setup("claude --write");
    has(&user.read("dotfile"), &["CLAUDE_CODE_SHELL"]);
    user.setup("claude --undo");
    assert_eq!(user.tree(), before);
}

#[test]
fn a_file_that_cannot_be_used_stops_it_with_no_file_changed() {
    for (text, cause) in [
        ("{\n  \"a\": oops\n}", "line 2, column 8"),
        (r#"{"hooks": []}"#, "`hooks` should be an object"),
    ] {
        let user = User::new();
        user.write(".claude/settings.json", text);
        let before = user.tree();
        let said = expect(1, &mut user.command("claude --write"));
        has(&said, &[".claude/settings.json: ", cause, "No file was changed"]);
        assert_eq!(user.tree(), before);
    }
}

#[test]
fn each_clients_variable_moves_its_files_to_a_profile_of_their_own() {
    let cases = [
        ("claude", "CLAUDE_CONFIG_DIR", ".claude.json"),
        ("codex", "CODEX_HOME", "hooks.json"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json"),
        ("opencode", "XDG_CONFIG_HOME", "opencode/opencode.json"),
        ("pi", "PI_CODING_AGENT_DIR", "settings.json"),
    ];
    for (client, variable, file) in cases {
        let user = User::new();
        let before = user.tree();
        expect(0, user.command(&format!("{client} --write")).env(variable, user.path("moved")));
        has(&user.read(&format!("moved/{file}")), &["unwedge"]);
        has(&user.setup(&format!("{client} --undo")), &["nothing to undo"]);
        expect(0, user.command(&format!("{client} --undo")).env(variable, user.path("moved")));
        assert_eq!(user.tree(), before);
    }
}

#[test]
fn a_check_tries_the_shell_and_the_server() {
    let user = User::new();
    let _broker = user.0.broker(&[]);
    user.setup("claude --write");
    has(&user.setup("claude --check"), &["ok: the shell runs", "ok: the MCP server starts"]);

    let launcher = user.path(".local/share/unwedge/setup/claude/bash");
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o644)).unwrap();
    has(&expect(1, &mut user.command("claude --check")), &["missing: the shell's launcher"]);
    user.setup("claude --write -- --socket /nonexistent/socket");
    has(
        &expect(1, &mut user.command("claude --check")),
        &["ok: the shell", "failed: the MCP server"],
    );
}

#[test]
fn the_launcher_is_the_real_shell_under_any_name_and_even_without_us() {
    let user = User::new();
    let data = user.path("it's $(my) data");
    expect(0, user.command("claude --write").env("XDG_DATA_HOME", &data));
    let settings = user.json(".claude/settings.json");
    let launcher = settings["env"]["CLAUDE_CODE_SHELL"].as_str().unwrap();
    assert_eq!(Path::new(launcher), data.join("unwedge/setup/claude/bash"));

    user.write("start-up", "echo start-up");
    let run = || {
        let mut command = user.0.command(launcher);
        command.args([
            "-c",
            r#"greet; printenv odd.name; echo "$0|$1|$SHELL|$GIT_EDITOR"; exit 7"#,
            "zero",
            "a  b",
        ]);
        command.env("BASH_FUNC_greet%%", "() { echo hello; }").env("odd.name", "odd");
        expect(7, command.env("SHELL", launcher).env("BASH_ENV", user.path("start-up")))
    };
    assert_eq!(run(), "start-up\nhello\nodd\nzero|a  b|/bin/bash|true\n");
    fs::remove_file(user.path("bin/unwedge")).unwrap();
    assert_eq!(run(), "start-up\nhello\nodd\nzero|a  b|/bin/bash|\n");
    let hook = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    assert_eq!(expect(0, user.0.command("sh").args(["-c", hook])), "");
}

#[test]
fn a_program_in_a_cache_is_copied_and_a_later_home_for_it_takes_over() {
    let user = with_settings();
    let before = user.read(".claude.json");
    let cached = user.path("_npx/unwedge");
    fs::create_dir(user.path("_npx")).unwrap();
    expect(0, user.0.command("cp").arg(UNWEDGE).arg(&cached));
    expect(
        0,
        user.0.command(cached.to_str().unwrap()).args(["setup", "claude", "--write", "--guard"]),
    );
    fs::remove_file(&cached).unwrap();
    let copy = user.json(".claude.json")["mcpServers"]["unwedge"]["command"].take();
    has(&expect(0, user.0.command(copy.as_str().unwrap()).arg("--version")), &["unwedge"]);

    user.setup("claude --write");
    for name in [".claude.json", ".claude/settings.json"] {
        assert!(!user.read(name).contains(copy.as_str().unwrap()), "{}", user.read(name));
    }
    assert_eq!(
        user.json(".claude.json")["mcpServers"]["files"]["args"],
        json!(["guard", "--", "npx", "fs"])
    );
    user.setup("claude --undo");
    assert_eq!(user.read(".claude.json"), before);
}

#[test]
fn an_undo_deletes_no_launcher_that_a_config_still_names() {
    let user = User::new();
    user.setup("pi --write");
    // As on a second machine with the same dotfiles.
    fs::remove_dir_all(user.path(".local")).unwrap();
    user.setup("pi --write");
    has(&user.setup("pi --undo"), &["settings.json still names it"]);
    assert!(
        Path::new(user.json(".pi/agent/settings.json")["shellPath"].as_str().unwrap()).exists()
    );
}

#[test]
fn a_setting_that_turns_our_part_off_fails_the_check() {
    let user = User::new();
    user.write(
        ".claude/settings.json",
        r#"{"disableAllHooks": true, "permissions": {"deny": ["mcp__unwedge"]}}"#,
    );
    user.write(".codex/config.toml", "[mcp_servers.unwedge]\nenabled = false\n");
    for (client, settings) in
        [("claude", &["`disableAllHooks`", "`permissions.deny`"][..]), ("codex", &["`enabled`"])]
    {
        has(&user.setup(&format!("{client} --write")), settings);
        has(&expect(1, &mut user.command(&format!("{client} --check"))), settings);
    }
}

#[test]
fn our_parts_move_to_a_file_that_overrides_the_first() {
    let user = User::new();
    user.setup("opencode --write -- --as bob");
    user.write(".config/opencode/opencode.jsonc", "{}");
    user.setup("opencode --write");
    assert_eq!(user.read(".config/opencode/opencode.json"), "{}\n");
    has(&user.read(".config/opencode/opencode.jsonc"), &["\"bob\"", "\"shell\""]);
}

#[test]
fn an_undo_keeps_a_private_copy_of_what_the_user_has_added_to_our_entry() {
    let user = User::new();
    user.setup("gemini --write");
    let mut settings = user.json(".gemini/settings.json");
    settings["mcpServers"]["unwedge"]["env"] = json!({"API_KEY": "only-here"});
    user.write(".gemini/settings.json", &settings.to_string());

    let said = user.setup("gemini --undo");
    assert!(said.contains("`mcpServers.unwedge.env`") && !said.contains("only-here"), "{said}");
    let copy = said.split("is in ~/").nth(1).unwrap().split(".\n").next().unwrap();
    assert_eq!(user.json(copy), settings);
    assert_eq!(fs::metadata(user.path(copy)).unwrap().mode() & 0o777, 0o600);
}
