"""A private home with a tmux server of its own, in which the clients run."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from .model import Call, Json, Model, Turn

KEY = "sk-ant-made-up-0123456789abcdefghij"
TIMEOUT = 90


class Site:
    def __init__(self, home: Path, binary: Path, clients: Path, url: str) -> None:
        self.home, self.url, self.project = home, url, home / "project"
        for folder in [self.project, home / "bin", home / "run", home / "tmp"]:
            folder.mkdir(mode=0o700)
        (home / "bin/unwedge").symlink_to(binary)
        self.env = {
            "PATH": f"{home}/bin:{clients}:{os.environ['PATH']}",
            "HOME": str(home),
            "XDG_RUNTIME_DIR": str(home / "run"),
            "TMPDIR": str(home / "tmp"),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "EDITOR": "vi",
            "ANTHROPIC_BASE_URL": f"{url}/claude",
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "PI_OFFLINE": "1",
            "npm_config_offline": "true",
            "SCRIPTED_KEY": KEY,
        }

    def run(self, *words: str, check: bool = True) -> str:
        done = subprocess.run(
            words, env=self.env, cwd=self.project, capture_output=True, text=True, timeout=TIMEOUT, check=False
        )
        assert not check or done.returncode == 0, done
        return done.stdout

    def write(self, name: str, content: str | Json) -> None:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2) + "\n")

    def tmux(self, *words: str) -> str:
        return self.run("tmux", "-S", str(self.home / "tmux"), "-f", "/dev/null", *words, check=False)

    def screen(self, window: str) -> str:
        return self.tmux("capture-pane", "-p", "-t", window)

    def until(self, what: str, holds: Callable[[], object], meanwhile: Callable[[], None] = lambda: None) -> None:
        end = time.monotonic() + TIMEOUT
        while not holds():
            if time.monotonic() > end:
                screens = "\n".join(self.screen(name) for name in self.tmux("ls", "-F", "#S").split())
                processes = "\n".join(f"{pid} {command[:150]}" for pid, command in self.processes().items())
                sys.exit(f"gave up waiting until {what}\n{screens}\n{processes}\n{self.run('unwedge', 'list')}")
            meanwhile()
            time.sleep(0.1)

    def open(self, window: str, *words: str) -> None:
        """Starts a program under a shell that stays, so that the terminal does not hang up when it ends."""
        self.tmux("new-session", "-d", "-x200", "-y50", "-s", window, "sh", "-c", '"$@"; read _', "-", *words)

    def start(self, client: str, *flags: str) -> None:
        """Starts a client, and has it take a first turn."""
        self.tmux("kill-session", "-t", client)
        first_calls = [] if client == "pi" else [Call("sessions")]
        self.open(client, client, *flags, *(["--prompt"] if client == "opencode" else []), script(first_calls))
        if client == "codex":
            self.until("codex asks to trust the hooks", lambda: "Trust all" in self.screen(client))
            self.tmux("send-keys", "-t", client, "2", "Enter")
        self.finish(client)

    def pid_of(self, window: str) -> int:
        shell = self.tmux("display-message", "-p", "-t", window, "#{pane_pid}").strip()
        return int(self.run("pgrep", "-P", shell))

    def type(self, window: str, text: str) -> None:
        self.tmux("send-keys", "-t", window, "-l", text)
        self.until(f"{window} shows what was typed", lambda: text in self.screen(window))
        # Codex takes an Enter that comes at once for part of a paste.
        time.sleep(0.5)
        self.tmux("send-keys", "-t", window, "Enter")

    def begin(self, client: str, *calls: Call) -> None:
        """Has a client's model make these calls, one after the other."""
        self.type(client, script(list(calls)))

    def approve_until(self, client: str, what: str, holds: Callable[[], object]) -> None:
        """Says yes to each dialog meanwhile. Claude Code raises one for any `&`, and ignores the first keys."""

        def approve() -> None:
            if re.search("Do you want to proceed|Would you like to run", self.screen(client)):
                self.tmux("send-keys", "-t", client, "Enter")

        self.until(what, holds, meanwhile=approve)

    def finish(self, client: str) -> Turn:
        self.approve_until(client, f"{client} ends its turn", lambda: Model.finished[client])
        return Model.finished[client].pop(0)

    def do(self, client: str, *calls: Call) -> list[str]:
        self.begin(client, *calls)
        return self.finish(client).results

    def processes(self) -> dict[int, str]:
        """The command lines of what was started here. Nothing else has this home."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                if f"HOME={self.home}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                    found[int(folder.name)] = (folder / "cmdline").read_text(errors="replace").replace("\0", " ")
            except OSError:
                pass
        return found

    def count(self, start: str) -> int:
        """How many processes have a command line that starts so."""
        return sum(command.startswith(start) for command in self.processes().values())

    def close(self) -> None:
        self.tmux("kill-server")
        self.run("codex", "app-server", "daemon", "stop", check=False)
        for pid in self.processes():
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass


def script(calls: list[Call]) -> str:
    Model.scripts.append(calls)
    return f"please do {len(Model.scripts) - 1}"
