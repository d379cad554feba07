import ast
import asyncio
import os
import pickle
import sys
from pathlib import Path

import pytest
from support import (
    CAT,
    HAS_GRACE,
    IS_WINDOWS,
    PATIENCE,
    SLEEP,
    TRUE,
    eventually_sync,
    is_gone,
    needs_unix,
    program,
    tree,
    tree_pid,
    write_script,
)

import unwedge

ALL_BYTES = bytes(range(256))


def seq(last):
    return program(f"for number in range({last}): print(number + 1)")


def test_a_failure_is_a_report_and_bytes_are_lossless():
    # Arguments are text on Windows.
    argument = ("é🙂".encode() if IS_WINDOWS else b"\xff") + b' $(x) %OS% "a\\" \\'
    script = """
        sys.stdout.buffer.write(sys.stdin.buffer.read())
        sys.stderr.buffer.write(os.fsencode(sys.argv[1]))
        sys.exit(3)
    """
    report = unwedge.run_sync(program(script, argument), stdin=ALL_BYTES)
    assert (report.outcome, report.code, report.success, str(report)) == ("exited", 3, False, "exited with code 3")
    assert (report.stdout.data, report.stderr.data) == (ALL_BYTES, argument)
    assert report.stdout.text == "\ufffd" + ALL_BYTES[1:128].decode() + "\ufffd" * 128
    assert pickle.loads(pickle.dumps(report)) == report


async def test_a_timeout_has_the_output_so_far_and_a_diagnosis():
    async with unwedge.spawn(program("print('working'); time.sleep(600)"), idle_timeout=3) as child:
        report = await child.wait()
    assert (report.outcome, report.stdout.text) == ("idle_timed_out", "working\n")
    (running,) = report.running
    assert running.pid == child.pid and "python" in running.command.lower()
    if sys.platform == "linux":
        assert running.waiting_for.kind == "sleep"
    assert running.command in report.diagnosis and report.diagnosis in report.summary

    report = await unwedge.run(SLEEP, timeout=0.01)
    assert report.outcome == "timed_out"
    assert (report.code is None, report.signal) == ((False, None) if IS_WINDOWS else (True, 15))


def test_each_option_reaches_the_run(tmp_path):
    def text(command, **options):
        return unwedge.run_sync(command, **options).stdout.text

    assert text(seq(100), max_output=4, keep="tail") == "[truncated: 288 of 292 bytes omitted]\n100\n"
    assert text(program("print('a', file=sys.stderr)"), merge=True) == "a\n"
    assert text(program(r"print('10\r99')"), clean=True) == "99\n[overwritten: 2 bytes omitted]\n"
    assert text(program("print(os.environ['PAGER'])"), non_interactive=True) == "cat\n"
    spill = unwedge.run_sync(seq(3), spill="log", spill_limit=4).spill
    assert (spill.truncated, Path(spill.path), Path("log").read_text()) == (True, tmp_path / "log", "1\n2\n")
    hoard = unwedge.run_sync(program("hoard = b'x' * (100 << 20); time.sleep(600)"), max_memory=50 << 20)
    assert hoard.outcome == "memory_exceeded"
    leave = program("import subprocess; subprocess.Popen([sys.executable, '-ISc', 'import time; time.sleep(1)'])")
    left = unwedge.run_sync(leave, background="keep", linger=0)
    assert (left.descendants_ended, left.incomplete) == (0, False)


def test_a_run_has_the_present_folder_and_variables(tmp_path, monkeypatch):
    def seen(**options):
        script = "print(ascii([os.getcwd(), *filter(None, map(os.getenv, ['TZDIR', 'SECRET', 'MINE']))]))"
        return ast.literal_eval(unwedge.run_sync(program(script), **options).stdout.text)

    (tmp_path / "ж/b").mkdir(parents=True)
    monkeypatch.setenv("TZDIR", "first")
    monkeypatch.setenv("SECRET", "ß🙂")
    assert seen() == [str(tmp_path), "first"]
    monkeypatch.chdir("ж")
    monkeypatch.delenv("TZDIR")
    assert seen(cwd="b", env={"MINE": "é"}) == [str(tmp_path / "ж/b"), "é"]
    assert seen(inherit_env=True) == [str(tmp_path / "ж"), "ß🙂"]
    assert seen(inherit_env=True, env={"secret" if IS_WINDOWS else "SECRET": None}) == [str(tmp_path / "ж")]

    write_script(tmp_path / "tool", "echo found", "echo found")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert unwedge.run_sync(["tool"]).stdout.text.strip() == "found"


@needs_unix("deleting of a working folder")
def test_a_deleted_folder_fails_only_the_runs_that_need_it(tmp_path, monkeypatch):
    os.mkdir("a")
    monkeypatch.chdir("a")
    os.rmdir(tmp_path / "a")
    assert unwedge.run_sync(TRUE, cwd=tmp_path).success
    with pytest.raises(unwedge.SpawnError, match="deleted"):
        unwedge.run_sync(TRUE)


def test_a_folder_that_the_host_has_left_can_be_deleted(tmp_path, monkeypatch):
    os.mkdir("a")
    monkeypatch.chdir("a")
    assert unwedge.run_sync(TRUE).success
    monkeypatch.chdir(tmp_path)
    os.rmdir("a")
    assert os.listdir() == []


@pytest.mark.skipif(not IS_WINDOWS, reason="Unix has all of these")
async def test_what_windows_lacks_is_an_error():
    with pytest.raises(unwedge.UnwedgeError, match="Windows"):
        await unwedge.run(TRUE, pty=True)
    with pytest.raises(unwedge.UnwedgeError, match="needs Unix"):
        await unwedge.Shell().run("true")


@pytest.mark.parametrize(
    ("command", "options", "error", "words"),
    [
        (["no-such-program"], {}, unwedge.SpawnError, "program not found"),
        (["/"], {}, unwedge.SpawnError, "directory"),
        (TRUE, {"cwd": "nowhere"}, unwedge.SpawnError, "nowhere"),
        ([*TRUE, "a\0b"], {}, unwedge.SpawnError, "(?i)nul"),
        ("git status", {}, TypeError, "is a list"),
        ([], {}, ValueError, "needs a program"),
        (TRUE, {"timout": 1}, TypeError, "'timout' is no option"),
        (TRUE, {"timeout": -1}, ValueError, "timeout must be"),
        (TRUE, {"timeout": float("nan")}, ValueError, "timeout must be"),
        (TRUE, {"grace": "5"}, ValueError, "grace must be"),
        (TRUE, {"keep": "middle"}, ValueError, "keep: .*`head`"),
        (TRUE, {"max_output": -1}, ValueError, "max_output"),
        (TRUE, {"env": {"A=B": "c"}}, ValueError, "A=B"),
    ],
)
def test_bad_input_names_its_cause(command, options, error, words):
    with pytest.raises(error, match=words) as caught:
        unwedge.run_sync(command, **options)
    assert vars(pickle.loads(pickle.dumps(caught.value))) == vars(caught.value)


async def test_a_cancel_returns_once_the_tree_has_had_its_grace_and_is_gone():
    task = asyncio.create_task(unwedge.run(tree(on_stop="os.mkdir('cleaned')")))
    pid = await asyncio.to_thread(tree_pid)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert is_gone(pid)
    assert Path("cleaned").exists() or not HAS_GRACE


@pytest.mark.skipif(not HAS_GRACE, reason="wine has no Ctrl-Break")
async def test_repeated_cancels_as_from_anyio_do_not_cut_the_grace_short():
    async def spawn(command):
        async with unwedge.spawn(command) as child:
            await child.wait()

    for start in (unwedge.run, spawn):
        task = asyncio.create_task(start(tree(on_stop="time.sleep(0.1); os.remove('pid')")))
        await asyncio.to_thread(tree_pid)
        while task.cancel():
            await asyncio.sleep(0)
        assert task.cancelled() and not Path("pid").exists()


async def test_a_cancelled_write_is_not_cut_short():
    script = """
        while not os.path.exists("go"):
            time.sleep(0.005)
        print(len(sys.stdin.buffer.read()))
    """
    async with unwedge.spawn_piped(program(script)) as child:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(child.write(bytes(1 << 20)), 0.01)
        Path("go").touch()
        await child.close_stdin()
        assert int(await child.readline()) == 1 << 20


async def test_live_output_and_typing():
    async with unwedge.spawn(program("for line in sys.stdin: exec(line)"), open_stdin=True) as child:
        await child.write("print('one'); print('two')\n")
        assert await child.read_until("one\n") == "one\n"
        assert await child.read_until("\n") == "two\n"
        assert await child.read(timeout=0) == ""
        with pytest.raises(unwedge.ReadError) as caught:
            await child.read_until("never", timeout=0.01)
        assert caught.value.code == "read_timed_out"
        assert ("input" if sys.platform == "linux" else "python") in (await child.why()).lower()

        await child.write(b"os.write(2, b'three')\n")
        await child.close_stdin()
        assert [(chunk.stream, chunk.text) async for chunk in child] == [("stderr", "three")]
        assert (await child.wait()).success
        with pytest.raises(unwedge.ClosedError):
            await child.write("more")


@needs_unix("terminals")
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
    async with unwedge.spawn_piped(CAT) as child:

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
    yes = program("while True: print('y')")
    async with unwedge.spawn_piped(yes, grace=0) as flood, unwedge.spawn_piped(SLEEP, grace=0) as deaf:
        writing = asyncio.create_task(deaf.write(b"x" * (4 << 20)))
        assert await flood.readline() == b"y\n"
        assert (await unwedge.run(seq(1))).stdout.text == "1\n"
        assert not writing.done()
    with pytest.raises(unwedge.ClosedError):
        await writing


async def cancel_once_answered(read, turns_until_sent=1):
    """Cancels a read whose answer has come, before its caller can have it."""
    task = asyncio.create_task(read)
    for _ in range(turns_until_sent):
        await asyncio.sleep(0)
    # Answers come in order, and this blocks the loop.
    unwedge.run_sync(TRUE)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_a_cancel_that_crosses_its_answer_loses_nothing():
    async with unwedge.spawn_piped(seq(2)) as piped, unwedge.spawn(seq(2)) as child:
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
            unwedge.run_sync(TRUE)
            asking.cancel()
            await replying
            late = await a.recv()
            assert (late.text, late.late) == ("crossed", True)

        await cancel_once_answered(hub.lock("git").slot().__aenter__(), turns_until_sent=3)
        assert (await hub.graph()).pools == ()


@needs_unix("Shell")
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


@needs_unix("Shell")
async def test_a_shell_on_a_loop():
    async with unwedge.Shell() as shell:
        await shell.run("greet() { echo hello; }")
        async with shell.spawn("greet; sleep 600") as child:
            assert await child.read_until("\n") == "hello\n"
            assert (await child.cancel()).outcome == "cancelled"


@needs_unix("Shell")
def test_a_dropped_shell_ends_its_jobs():
    job = int(unwedge.Shell().run_sync("sleep 600 >/dev/null 2>&1 & echo $!", linger=0).stdout.text)
    eventually_sync(lambda: is_gone(job))
