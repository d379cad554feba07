import asyncio
import os
import pickle
from pathlib import Path

import pytest
from support import PATIENCE, TREE, eventually_sync, is_gone, tree_pid

import unwedge

ALL_BYTES = bytes(range(256))


def test_a_failure_is_a_report_and_bytes_are_lossless():
    report = unwedge.run_sync(["sh", "-c", 'cat; printf %s "$0" >&2; exit 3', b"\xff $(x)"], stdin=ALL_BYTES)
    assert (report.outcome, report.code, report.success, str(report)) == ("exited", 3, False, "exited with code 3")
    assert (report.stdout.data, report.stderr.data) == (ALL_BYTES, b"\xff $(x)")
    assert report.stdout.text == "\ufffd" + ALL_BYTES[1:128].decode() + "\ufffd" * 128
    assert pickle.loads(pickle.dumps(report)) == report


async def test_a_timeout_has_the_output_so_far_and_a_diagnosis():
    async with unwedge.spawn(["sh", "-c", "echo working; exec sleep 600"], idle_timeout=2) as child:
        report = await child.wait()
    assert (report.outcome, report.stdout.text) == ("idle_timed_out", "working\n")
    assert [(one.command, one.waiting_for.kind) for one in report.running] == [("sleep 600", "sleep")]
    assert "sleep 600" in report.diagnosis and report.diagnosis in report.summary
    assert (await unwedge.run(["sleep", "600"], timeout=0.01)).outcome == "timed_out"


def test_each_option_reaches_the_run(tmp_path):
    def text(script, **options):
        return unwedge.run_sync(["sh", "-c", script], **options).stdout.text

    assert text("seq 100", max_output=4, keep="tail") == "[truncated: 288 of 292 bytes omitted]\n100\n"
    assert text("echo a >&2", merge=True) == "a\n"
    assert text(r"printf '10\r99\n'", clean=True) == "99\n[overwritten: 2 bytes omitted]\n"
    assert text("echo $PAGER", non_interactive=True) == "cat\n"
    assert text("test -t 1 && echo yes", pty=True) == "yes\r\n"
    spill = unwedge.run_sync(["seq", "3"], spill="log", spill_limit=4).spill
    assert (spill.truncated, Path(spill.path), Path("log").read_text()) == (True, tmp_path / "log", "1\n2\n")
    hoard = unwedge.run_sync(["sh", "-c", "head -c 1G /dev/zero | tail"], max_memory=20 << 20)
    assert hoard.outcome == "memory_exceeded"
    left = unwedge.run_sync(["sh", "-c", "sleep 1 &"], background="keep", linger=0)
    assert left.descendants_ended == 0


def test_a_run_has_the_present_folder_and_variables(tmp_path, monkeypatch):
    def seen(**options):
        return unwedge.run_sync(["sh", "-c", 'echo "$PWD $TZ $SECRET $MINE"'], **options).stdout.text.split()

    (tmp_path / "a/b").mkdir(parents=True)
    monkeypatch.setenv("TZ", "first")
    monkeypatch.setenv("SECRET", "s")
    assert seen() == [str(tmp_path), "first"]
    monkeypatch.chdir("a")
    monkeypatch.delenv("TZ")
    assert seen(cwd="b", env={"MINE": "m"}) == [str(tmp_path / "a/b"), "m"]
    assert seen(inherit_env=True) == [str(tmp_path / "a"), "s"]
    assert seen(inherit_env=True, env={"SECRET": None}) == [str(tmp_path / "a")]

    (tmp_path / "a/tool").write_text("#!/bin/sh\necho found")
    (tmp_path / "a/tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/a:{os.environ['PATH']}")
    assert unwedge.run_sync(["tool"]).stdout.text == "found\n"

    monkeypatch.chdir("b")
    os.rmdir(tmp_path / "a/b")
    assert seen(cwd=tmp_path) == [str(tmp_path)]
    with pytest.raises(unwedge.SpawnError, match="deleted"):
        seen()


@pytest.mark.parametrize(
    ("command", "options", "error", "words"),
    [
        (["no-such-program"], {}, unwedge.SpawnError, "program not found"),
        (["/"], {}, unwedge.SpawnError, "directory"),
        (["true"], {"cwd": "nowhere"}, unwedge.SpawnError, "nowhere"),
        (["echo", "a\0b"], {}, unwedge.SpawnError, "(?i)nul"),
        ("git status", {}, TypeError, "is a list"),
        ([], {}, ValueError, "needs a program"),
        (["true"], {"timout": 1}, TypeError, "'timout' is no option"),
        (["true"], {"timeout": -1}, ValueError, "timeout must be"),
        (["true"], {"timeout": float("nan")}, ValueError, "timeout must be"),
        (["true"], {"grace": "5"}, ValueError, "grace must be"),
        (["true"], {"keep": "middle"}, ValueError, "keep: .*`head`"),
        (["true"], {"max_output": -1}, ValueError, "max_output"),
        (["true"], {"env": {"A=B": "c"}}, ValueError, "A=B"),
    ],
)
def test_bad_input_names_its_cause(command, options, error, words):
    with pytest.raises(error, match=words) as caught:
        unwedge.run_sync(command, **options)
    assert vars(pickle.loads(pickle.dumps(caught.value))) == vars(caught.value)


async def test_a_cancel_returns_once_the_tree_has_had_its_grace_and_is_gone():
    script = "trap 'touch cleaned; exit' TERM; " + TREE[2]
    task = asyncio.create_task(unwedge.run(["bash", "-c", script]))
    pid = await asyncio.to_thread(tree_pid)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert is_gone(pid) and Path("cleaned").exists()


async def test_repeated_cancels_as_from_anyio_do_not_cut_the_grace_short():
    async def spawn(command):
        async with unwedge.spawn(command) as child:
            await child.wait()

    for start in (unwedge.run, spawn):
        task = asyncio.create_task(start(["bash", "-c", "trap 'sleep 0.1; mv pid cleaned; exit' TERM; " + TREE[2]]))
        await asyncio.to_thread(tree_pid)
        while task.cancel():
            await asyncio.sleep(0)
        assert task.cancelled() and not Path("pid").exists()


async def test_a_cancelled_write_is_not_cut_short():
    async with unwedge.spawn_piped(["sh", "-c", "mkfifo go; echo; cat go; wc -c"]) as child:
        await child.readline()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(child.write(bytes(1 << 20)), 0.01)
        await asyncio.to_thread(Path("go").write_text, "")
        await child.close_stdin()
        assert int(await child.readline()) == 1 << 20


async def test_live_output_and_typing():
    async with unwedge.spawn(["sh"], open_stdin=True) as child:
        await child.write("echo one; echo two\n")
        assert await child.read_until("one\n") == "one\n"
        assert await child.read_until("\n") == "two\n"
        assert await child.read(timeout=0) == ""
        with pytest.raises(unwedge.ReadError) as caught:
            await child.read_until("never", timeout=0.01)
        assert caught.value.code == "read_timed_out"
        assert "input" in await child.why()

        await child.write(b"echo three >&2\n")
        await child.close_stdin()
        assert [(chunk.stream, chunk.text) async for chunk in child] == [("stderr", "three\n")]
        assert (await child.wait()).success
        with pytest.raises(unwedge.ClosedError):
            await child.write("more")


async def test_a_terminal_is_resized_and_interrupted_and_the_blocks_end_stops_the_child():
    script = "trap 'stty size' INT; echo ready; while :; do sleep 600; done"
    async with unwedge.spawn(["bash", "-c", script], pty=True) as child:
        await child.read_until("ready")
        await child.resize(rows=7, columns=9)
        while "7 9" not in await child.read(timeout=0.1):
            await child.interrupt()
    assert (await child.wait()).outcome == "cancelled" and is_gone(child.pid)


async def test_a_piped_child_is_lossless():
    data = ALL_BYTES * 20_000
    async with unwedge.spawn_piped(["cat"]) as child:

        async def write():
            await child.write(data)
            await child.close_stdin()

        async def read():
            parts = [await child.readline()]
            while part := await child.read():
                parts.append(part)
            return parts

        _, parts = await asyncio.gather(write(), read())
    assert parts[0] == ALL_BYTES[:11] and b"".join(parts) == data
    assert (await child.wait()).success


async def test_stalled_streams_hold_up_no_other():
    async with unwedge.spawn_piped(["yes"], grace=0) as flood, unwedge.spawn_piped(["sleep", "600"], grace=0) as deaf:
        writing = asyncio.create_task(deaf.write(b"x" * (4 << 20)))
        assert await flood.readline() == b"y\n"
        assert (await unwedge.run(["echo", "hi"])).stdout.text == "hi\n"
        assert not writing.done()
    with pytest.raises(unwedge.ClosedError):
        await writing


async def cancel_once_answered(read, turns_until_sent=1):
    """Cancels a read whose answer has come, before its caller can have it."""
    task = asyncio.create_task(read)
    for _ in range(turns_until_sent):
        await asyncio.sleep(0)
    # Answers come in order, and this blocks the loop.
    unwedge.run_sync(["true"])
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_cancel_that_crosses_its_answer_loses_nothing():
    async with unwedge.spawn_piped(["seq", "2"]) as piped, unwedge.spawn(["seq", "2"]) as child:
        await asyncio.gather(piped.wait(), child.wait())
        await cancel_once_answered(piped.readline())
        await cancel_once_answered(child.read_until("2"))
        assert [line async for line in piped] == [b"1\n", b"2\n"]
        assert await child.read() == "1\n2\n"

    async with unwedge.Hub() as hub, hub.session("a") as a:
        async with hub.session("b") as b:
            await b.send("a", "kept")
            sent = await a.send("b", "bounces")
        await cancel_once_answered(a.recv())
        await cancel_once_answered(a.undelivered())
        assert ((await a.recv()).text, (await a.undelivered()).id) == ("kept", sent.id)

        async with hub.session("b", background=True) as b:
            asking = asyncio.create_task(a.ask(b, "?"))
            replying = asyncio.create_task((await b.recv()).reply("crossed"))
            await asyncio.sleep(0)
            unwedge.run_sync(["true"])
            asking.cancel()
            await replying
            late = await a.recv()
            assert (late.text, late.late) == ("crossed", True)

        await cancel_once_answered(hub.lock("git").slot().__aenter__(), turns_until_sent=3)
        assert (await hub.graph()).pools == ()


def test_a_shell_keeps_its_state_through_a_timeout_and_ends_its_jobs(tmp_path):
    with unwedge.Shell(env={"MODE": "first"}, merge=True, timeout=PATIENCE) as shell:
        job = int(shell.run_sync("cd /usr; MODE=debug; sleep 600 >/dev/null 2>&1 & echo $!", linger=0).stdout.text)
        assert shell.run_sync("cd /; sleep 600", timeout=0.05).shell_was_updated is False
        assert shell.run_sync("echo $PWD $MODE >&2").stdout.text == "/usr debug\n"
        # These are what the shell started with.
        once = shell.run_sync("echo $PWD $MODE >&2", cwd=tmp_path, env={"MODE": "first"}, merge=False)
        assert once.stderr.text == f"{tmp_path} first\n"
        assert not is_gone(job)
    assert is_gone(job)
    with pytest.raises(unwedge.ClosedError):
        shell.run_sync("true")


async def test_a_shell_on_a_loop():
    async with unwedge.Shell() as shell:
        await shell.run("greet() { echo hello; }")
        async with shell.spawn("greet; sleep 600") as child:
            assert await child.read_until("\n") == "hello\n"
            assert (await child.cancel()).outcome == "cancelled"


def test_a_dropped_shell_ends_its_jobs():
    job = int(unwedge.Shell().run_sync("sleep 600 >/dev/null 2>&1 & echo $!", linger=0).stdout.text)
    eventually_sync(lambda: is_gone(job))
