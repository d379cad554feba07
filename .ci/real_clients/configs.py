"""The user's own files, and `unwedge setup` on them."""

import json
from pathlib import Path

from .site import KEY, Site

MOODY = str(Path(__file__).resolve().parent.parent / "moody-server")
MOODY_TOOLS = ["count", "hang", "crash", "rows"]
# The server `fitted` is behind a guard already, with flags. `--guard` is to put one before `plain`.
FITTED = ["guard", "--timeout", "3s", "--result-budget", "5kB", "--", MOODY]
ALLOWED = ["Bash", "mcp__plain", "mcp__fitted"]


def write_users_files(site: Site) -> None:
    """Writes what the clients need to run offline, and some settings that must survive."""
    servers = {
        "plain": {"command": MOODY, "alwaysLoad": True},
        "fitted": {"command": "unwedge", "args": FITTED, "alwaysLoad": True},
    }
    site.write(
        ".claude.json",
        {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}}
        | {"projects": {str(site.project): {"hasTrustDialogAccepted": True}}, "mcpServers": servers},
    )
    permissions = {"defaultMode": "default", "allow": ALLOWED, "ask": ["Bash(touch:*)"], "deny": ["Bash(rm:*)"]}
    site.write(".claude/settings.json", {"permissions": permissions})

    approvals = "".join(f'tools.{tool}.approval_mode = "approve"\n' for tool in MOODY_TOOLS)
    site.write(
        ".codex/config.toml",
        '# My settings.\nmodel = "scripted"\nmodel_provider = "scripted"\ncheck_for_update_on_startup = false\n'
        f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{site.url}/codex/v1"\n'
        'env_key = "SCRIPTED_KEY"\nwire_api = "responses"\n'
        f'[projects."{site.project}"]\ntrust_level = "trusted"\n'
        f'[mcp_servers.plain]\ncommand = "{MOODY}"\n{approvals}'
        f'[mcp_servers.fitted]\ncommand = "unwedge"\nargs = {json.dumps(FITTED)}\n{approvals}',
    )

    provider = {"baseUrl": f"{site.url}/pi/v1", "api": "openai-completions", "apiKey": KEY}
    site.write(".pi/agent/models.json", {"providers": {"scripted": provider | {"models": [{"id": "scripted"}]}}})
    site.write(".pi/agent/settings.json", {"defaultProvider": "scripted", "defaultModel": "scripted"})

    options = {"baseURL": f"{site.url}/opencode/v1", "apiKey": KEY}
    providers = {"scripted": {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"scripted": {}}}}
    opencode = json.dumps({"model": "scripted/scripted", "permission": "allow", "provider": providers}, indent=2)
    site.write(".config/opencode/opencode.jsonc", f"// My settings.\n{opencode}\n")

    site.write(".bashrc", "greet() { echo hello from a function; }\n")
    site.write(".gitconfig", "[user]\nname = Test\nemail = test@localhost\n")
    site.write("project/sub/staged", "")
    site.run("git", "init", "--quiet")
    site.run("git", "add", "sub")


def files_in(folder: Path) -> dict[Path, bytes | None]:
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def set_up(site: Site, clients: list[str]) -> None:
    def write(client: str) -> None:
        site.run("unwedge", "setup", client, "--write", "--guard", *([] if client == "pi" else ["--", "--as", client]))

    before = files_in(site.home)
    for client in clients:
        write(client)
        assert files_in(site.home) != before
        site.run("unwedge", "setup", client, "--undo")
        assert files_in(site.home) == before, client
    print("ok: --undo restores each file, byte for byte.")

    for client in clients:
        write(client)
        site.run("unwedge", "setup", client, "--check", "--guard")


def check_undo(site: Site, clients: list[str]) -> None:
    """By now the clients have rewritten their files."""
    for client in clients:
        site.run("unwedge", "setup", client, "--undo")
    names = [".claude/settings.json", ".codex/config.toml", ".pi/agent/settings.json"]
    for name in [*names, ".claude.json", ".config/opencode/opencode.jsonc"]:
        text = (site.home / name).read_text()
        for ours in ["bin/unwedge", "unwedge/setup", "mcp__unwedge", "mcp_servers.unwedge", "GIT_EDITOR"]:
            assert ours not in text, (name, text)
    assert json.loads((site.home / names[0]).read_text())["permissions"]["allow"] == ALLOWED
    assert json.loads((site.home / ".claude.json").read_text())["mcpServers"]["plain"]["command"] == MOODY
    assert not (site.home / ".local/share/unwedge").exists()
    print("ok: --undo also takes our parts out of the files that the clients have rewritten.")
