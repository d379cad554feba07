"""The clients' own shells. Each process that is watched is a `sleep` with a number of its own."""

import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

from .model import Call
from .site import Site

SERVER = "python3 -u -m http.server --bind 127.0.0.1"
# A process in the command's group, one in a session of its own, and a daemon that ignores SIGTERM.
TREE = "(trap '' TERM; setsid sleep 9001 &); setsid sleep 9002 & sleep 9003"


def shell(client: str, command: str, timeout: int | None = None) -> Call:
    if client == "codex":
        return Call("exec_command", {"cmd": command}, None)
    call = Call("Bash" if client == "claude" else "bash", {"command": command}, None)
    if client == "opencode":
        call.arguments["description"] = "A command"
    if timeout:
        call.arguments["timeout"] = timeout if client == "pi" else timeout * 1000
    return call


def run(site: Site, client: str, command: str, timeout: int | None = None) -> str:
    return site.do(client, shell(client, command, timeout))[0]


def start_tree(site: Site, client: str) -> None:
    site.begin(client, shell(client, TREE))
    site.approve_until(client, "the command runs", lambda: site.count("sleep 900") == 3)


def check_codex_variables(site: Site) -> None:
    result = run(site, "codex", "echo editor=$GIT_EDITOR")
    assert "editor=true" in result, result
    print("ok: codex's commands have the non-interactive variables.")


def check_commands(site: Site, client: str) -> None:
    """Working commands work, and those that would hang return."""
    expected = {
        "echo out; echo err >&2; echo ${UNWEDGE_SHELL_FOR+supervised}; exit 3": ["out", "err", "supervised"],
        "git commit": ["empty commit message"],
        "read </dev/tty": ["/dev/tty"],
        "sleep 9010 &": ["left running", "sleep 9010"],
        "sh -c 'while echo tick; do sleep 0.2; done' 9011 &": ["left running"],
        "timeout 3 yes; echo the end": [] if client == "claude" else ["the end"],
    }
    if client == "claude":
        expected |= {"greet; cd sub": ["hello from a function"], "pwd; cd ..": ["project/sub"]}
    results = site.do(client, *(shell(client, command) for command in expected))
    for (command, parts), result in zip(expected.items(), results, strict=True):
        assert all(part in result for part in parts), (command, result[-1000:])

    assert site.count("sleep 9010") == site.count("sh -c while echo tick") == 1
    # Each client saves a long output in a file.
    floods = [size for path in site.home.rglob("*") if (size := size_if_flood(path))]
    assert floods and max(floods) < 17 << 20, floods
    print(f"ok: in {client}, an editor, a prompt, background jobs and a flood all return.")


def size_if_flood(path: Path) -> int | None:
    try:
        size = path.lstat().st_size
        return size if size > 1 << 20 and path.read_bytes().startswith(b"y\ny\n") else None
    except FileNotFoundError:
        return None


def check_stops(site: Site, client: str) -> None:
    """Nothing of a running command is left after Esc, or after the client's own timeout."""
    start_tree(site, client)
    # pi has a session only with its pi-intercom extension.
    if client != "pi":
        shown = re.compile(rf"{client} is in a shell command \(\d+s\): .*sleep")
        site.until("the graph shows the command", lambda: shown.search(site.run("unwedge", "graph")))
    site.tmux("send-keys", "-t", client, "Escape")
    if client == "opencode":
        site.until("opencode asks for a second Esc", lambda: "again" in site.screen(client))
        site.tmux("send-keys", "-t", client, "Escape")
    site.until("Esc has ended the command", lambda: site.count("sleep 900") == 0)
    site.until("the graph is clear", lambda: "shell command" not in site.run("unwedge", "graph"))
    print(f"ok: in {client}, nothing of a command is left after Esc.")

    # At its timeout, Claude Code moves a command to the background. pi kills the shell outright.
    if client != "claude":
        result = run(site, client, TREE, timeout=3)
        assert client == "pi" or "sleep 9003 (sleeping)" in result, result
        site.until("the timeout has ended the command", lambda: site.count("sleep 900") == 0)
        print(f"ok: in {client}, nothing of a command is left after its timeout.")


def check_hand_back(site: Site) -> None:
    result = run(site, "pi", f"{SERVER} 0")
    found = re.search(r"listening on 127.0.0.1:(\d+).*The command goes on", result)
    assert found and is_listening(int(found[1])), result
    print("ok: pi gets its turn back from a server in the foreground, which goes on.")


def check_background_task(site: Site) -> None:
    call = shell("claude", "echo begun; sleep 9030")
    call.arguments["run_in_background"] = True
    [result] = site.do("claude", call)
    found = re.search(r"/\S+\.output", result)
    assert found, result
    site.until("the task has printed", lambda: "begun" in site.run("cat", found[0]))
    assert site.count("sleep 9030") == 1
    print("ok: Claude Code's own background task runs, and its output flows.")


def check_agents_end(site: Site, client: str, is_killed: bool) -> None:
    """A server lasts as long as its agent, and a tmux server lasts longer."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    own_tmux = ["tmux", "-S", str(site.home / "users-tmux")]
    run(site, client, f"{SERVER} {port} &")
    site.until("the server listens", lambda: is_listening(port))
    # The server logs each request, so this also shows that its output still goes somewhere.
    fetch = f"curl -s -o /dev/null -w 'status %{{http_code}}' http://127.0.0.1:{port}/"
    result = run(site, client, f"{' '.join(own_tmux)} new-session -d 'sleep 9020'; {fetch}")
    assert "status 200" in result, result

    if is_killed:
        start_tree(site, client)
        os.kill(site.pid_of(client), signal.SIGKILL)
    else:
        site.type(client, "/quit" if client == "pi" else "/exit")
    site.until("the server has ended", lambda: not is_listening(port))
    site.until("only tmux's pane is left", lambda: site.count("sleep 90") == 1 and not site.count("sh -c while"))
    site.until("our own processes have ended", lambda: not site.count(f"{site.home}/bin/unwedge shell"))
    site.run(*own_tmux, "has-session")
    site.run(*own_tmux, "kill-server")
    ending = "is killed in mid-command" if is_killed else "exits"
    print(f"ok: when {client} {ending}, its server and all else end, but for a tmux server.")


def check_deny_rule(site: Site, is_sandboxed: bool) -> None:
    if is_sandboxed and subprocess.run(["bwrap", "--bind", "/", "/", "--unshare-all", "true"], check=False).returncode:
        print("skipped: Claude Code's sandbox cannot run here.")
        return
    site.start("claude", "--settings", json.dumps({"sandbox": {"enabled": is_sandboxed}}))
    site.write("project/precious", "")
    commands = ["rm precious", "echo x; rm precious", "echo x >~/outside; greet", "git commit; cd sub", "pwd"]
    *denials, outside, commit, folder = site.do("claude", *(shell("claude", command) for command in commands))
    assert all("denied" in denial for denial in denials) and (site.project / "precious").exists(), denials
    assert ("Read-only file system" in outside) == is_sandboxed and "hello from a function" in outside, outside
    assert "empty commit message" in commit and "project/sub" in folder, (commit, folder)

    start_tree(site, "claude")
    os.kill(site.pid_of("claude"), signal.SIGKILL)
    site.until("the command has ended", lambda: site.count("sleep 900") == 0)
    print(f"ok: a deny rule still denies in Claude Code, with its sandbox {'on' if is_sandboxed else 'off'}.")


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
