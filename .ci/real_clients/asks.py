"""Asks between Claude Code and Codex, the guard, and the person."""

import hashlib
import re
import time

from .model import Call, digest
from .shells import shell
from .site import Site

QUESTION = "".join(f"line {at:04} {hashlib.md5(bytes(at)).hexdigest()} of 60 kB\n" for at in range(1200))


def check_ask(site: Site, asker: str, idle: str, from_shell: bool = False) -> None:
    site.write("project/question", QUESTION)
    with_tool = Call("ask", {"to": idle, "message": QUESTION})
    site.begin(asker, shell(asker, f"unwedge ask {idle} - <question") if from_shell else with_tool)
    start = time.monotonic()
    woken, asked = site.finish(idle), site.finish(asker)
    *parts, crossing, replied = woken.results
    assert f'an ask from "{asker}"' in woken.prompt, woken.prompt
    assert digest("".join(parts)) == digest(QUESTION), [part[-300:] for part in parts]
    assert "Mutual ask refused" in crossing and "Delivered" in replied, (crossing, replied)
    assert digest(QUESTION) in asked.results[0], asked.results
    print(
        f"ok: {asker} asked {idle} {'from its shell' if from_shell else 'with the tool'}. {idle} woke, read "
        f"{len(QUESTION)} bytes in {len(parts)} results, was refused its own ask, and answered, "
        f"in {time.monotonic() - start:.1f} s."
    )


def check_guard(site: Site, client: str, server: str) -> None:
    calls = [Call(tool, server=server) for tool in ["count", "crash", "count", "count"]]
    first, crashed, fresh, last = site.do(client, *calls)
    assert "exited with code 3" in crashed and "postgres://me:***@db" in crashed, crashed
    assert "hunter2" not in crashed, crashed
    counts = [re.findall(r'"count": ?(\d+)', result) for result in (first, fresh, last)]
    assert counts == [["1"], ["1"], ["2"]], (first, fresh, last)
    assert "state that it held is lost" in fresh and "restarted" not in last, (fresh, last)
    print(f"ok: {client}'s model was told of a crash and a restart by the {server} server's guard.")


def check_guards_flags(site: Site, client: str) -> None:
    calls = [Call(tool, server="fitted") for tool in ["count", "hang", "count", "rows", "crash"]]
    first, hung, second, rows, crashed = site.do(client, *calls)
    assert "timed out" in hung and "waiting for the database" in hung, hung
    assert [re.findall(r'"count": ?(\d+)', result) for result in (first, second)] == [["1"], ["2"]], second
    assert "all of the output is in" in rows and len(rows) < 6000, (len(rows), rows[:300])
    assert "exited with code 3" in crashed and "waiting for the database" not in crashed, crashed
    print(f"ok: {client}'s model was told of a hang, and of a result that was cut, by the fitted server's guard.")


def check_person(site: Site, client: str) -> None:
    """Needs an inbox, in the window of that name."""
    site.begin(client, *(Call("ask", {"to": "human", "message": f"{client}, {which}?"}) for which in ["one", "two"]))
    site.until("the first ask is shown", lambda: f"{client}, one?" in site.screen("inbox"))
    site.type("inbox", f"go ahead, {client}")
    site.until("the second ask is shown", lambda: f"{client}, two?" in site.screen("inbox"))
    site.run("unwedge", "cancel", client)
    answered, cancelled = site.finish(client).results
    assert f"go ahead, {client}" in answered and "a person cancelled" in cancelled, (answered, cancelled)
    site.until("the ask is dropped", lambda: f"Dropped: {client}" in site.screen("inbox"))
    print(f"ok: a person answered one of {client}'s asks, and cancelled another.")


def check_permission(site: Site, client: str) -> None:
    """Needs an inbox too."""
    call = shell(client, f"touch {client}-was-allowed")
    if client == "codex":
        call.arguments |= {"sandbox_permissions": "require_escalated", "justification": "Please?"}
    site.begin(client, call)
    line = f"{client} is waiting for permission"
    site.until("the graph shows the dialog", lambda: line in site.run("unwedge", "graph"))
    site.until("the inbox tells of the dialog", lambda: line in site.screen("inbox"))
    site.finish(client)
    assert (site.project / f"{client}-was-allowed").exists()
    assert line not in site.run("unwedge", "graph")
    print(f"ok: {client}'s permission dialog was shown in the graph and the inbox, until it was answered.")
