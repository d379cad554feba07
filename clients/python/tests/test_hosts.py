"""What becomes of the bridge and its work when the host forks, is signalled or dies, or the bridge dies."""

import asyncio
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import (
    CAT,
    IS_WINDOWS,
    PATIENCE,
    PRINT_PARENT,
    TREE,
    TRUE,
    bridge_pid,
    eventually,
    eventually_sync,
    is_gone,
    needs_unix,
    output_of,
    program,
    python,
    tree_pid,
    write_script,
)

import unwedge

# How a host tells of a bridge that was killed. Windows has only the exit code that the killer gives.
KILLED = "exited with code" if IS_WINDOWS else "killed by signal 9"


def test_an_idle_host_exits_in_silence_and_its_bridge_follows():
    pid = int(output_of(f"print(unwedge.run_sync({PRINT_PARENT}).stdout)"))
    eventually_sync(lambda: is_gone(pid))


@pytest.mark.parametrize("call", ["unwedge.run_sync({})", "asyncio.run(unwedge.run({}))"])
def test_ctrl_c_ends_the_tree_and_spares_the_bridge(call):
    # A terminal signals the host's group. A console tells all that are attached to it, so the bridge must not be.
    script = f"""
        import asyncio, ctypes, os, signal, sys, threading, time
        def press_ctrl_c():
            while not os.path.exists("pid"):
                time.sleep(0.005)
            if os.name == "nt":
                attached = (ctypes.c_ulong * 16)()
                ctypes.windll.kernel32.GetConsoleProcessList(attached, len(attached))
                signal.raise_signal(signal.SIGINT)
                assert os.getpid() in attached and int(bridge) not in attached
            else:
                os.killpg(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        bridge = unwedge.run_sync({PRINT_PARENT}).stdout.text
        threading.Thread(target=press_ctrl_c).start()
        try:
            {call.format(TREE)}
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        sys.stdin.read()
        print(unwedge.run_sync({PRINT_PARENT}).stdout.text == bridge)
    """
    apart = {"creationflags": subprocess.CREATE_NO_WINDOW} if IS_WINDOWS else {"start_new_session": True}
    with python(script, stdin=subprocess.PIPE, **apart) as host:
        assert host.stdout.readline() == "interrupted\n"
        assert is_gone(tree_pid())
        assert host.communicate(timeout=PATIENCE) == ("True\n", "")


def test_a_killed_host_leaves_no_run_and_no_slot_even_if_its_fork_lives(broker):
    script = f"""
        import asyncio, os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        async def main():
            async with unwedge.connect() as hub, hub.session("host"), hub.lock("git").slot():
                if hasattr(os, "fork") and os.fork() == 0:
                    sys.stdin.read()
                    os._exit(0)
                await unwedge.run({TREE})
        asyncio.run(main())
    """
    with python(script, stdin=subprocess.PIPE) as host:
        pid = tree_pid()
        host.kill()
        assert unwedge.run_sync([unwedge.binary_path(), "lock", "git", "--", *TRUE], timeout=PATIENCE).success
        eventually_sync(lambda: is_gone(pid))


@needs_unix("fork")
def test_a_fork_gets_its_own_bridge_and_leaves_its_parents_alone():
    script = """
        import asyncio, os, sys, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        hub, shell = unwedge.Hub(), unwedge.Shell()
        async def bridge():
            async with hub.lock("git").slot():
                return (await unwedge.run(["sh", "-c", "echo $PPID"])).stdout.text
        first = asyncio.run(bridge())
        if os.fork() == 0:
            print(asyncio.run(bridge()) != first)
            try:
                shell.run_sync("true")
            except unwedge.BridgeError as error:
                print("fork" in str(error))
            shell.close()
            sys.exit()
        os.wait()
        print(asyncio.run(bridge()) == first, shell.run_sync("true").success)
    """
    assert output_of(script).split() == ["True"] * 4


def test_threads_and_their_loops_share_a_hub():
    hub, inside = unwedge.Hub(), []

    async def locked(number):
        async with hub.session(f"thread {number}"), hub.lock("one").slot():
            inside.append(number)
            text = (await unwedge.run(program(f"print({number})"))).stdout.text
            assert inside.pop() == number and not inside
            return int(text)

    def work(number):
        return int(unwedge.run_sync(CAT, stdin=str(asyncio.run(locked(number)))).stdout.text)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(40))) == list(range(40))


async def test_a_dead_bridge_fails_its_calls_and_the_next_call_starts_another():
    hub, first = unwedge.Hub(), bridge_pid()
    shell = None if IS_WINDOWS else unwedge.Shell()
    with pytest.raises(unwedge.SlotLostError):
        async with hub.session("a"), hub.lock("git").slot():
            running = asyncio.create_task(unwedge.run(TREE))
            pid = await asyncio.to_thread(tree_pid)
            os.kill(first, signal.SIGTERM if IS_WINDOWS else signal.SIGKILL)
            with pytest.raises(unwedge.BridgeError, match=KILLED):
                await running
    await eventually(lambda: is_gone(pid))

    assert bridge_pid() != first
    async with hub.session("a"), hub.lock("git").slot():
        pass
    if shell:
        with pytest.raises(unwedge.BridgeError):
            await shell.run("true")


@needs_unix("Shell")
def test_a_shell_that_is_closed_as_the_interpreter_exits_does_not_hang_it():
    script = """
        def commands():
            with unwedge.Shell() as shell:
                yield shell.run_sync("echo hi").stdout
        suspended = commands()
        print(next(suspended), end="")
    """
    assert output_of(script) == "hi\n"


@needs_unix("limit on descriptors")
def test_many_runs_fit_under_the_usual_limit_on_descriptors():
    script = """
        import asyncio, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        async def main():
            reports = await asyncio.gather(*(unwedge.run(["sleep", "0.2"]) for _ in range(50)))
            print(all(report.success for report in reports))
        asyncio.run(main())
    """
    assert output_of(script) == "True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells another process's umask")
def test_a_run_has_the_present_umask():
    script = """
        import os
        for mask in (0o022, 0o077):
            os.umask(mask)
            print(unwedge.run_sync(["sh", "-c", "umask"]).stdout)
    """
    assert output_of(script).split() == ["0022", "0077"]


@needs_unix("SIGCHLD")
def test_a_host_that_ignores_sigchld_still_gets_exit_codes():
    script = """
        import signal
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        print(unwedge.run_sync(["sh", "-c", "exit 7"]).code)
    """
    assert output_of(script) == "7\n"


@pytest.mark.skipif(IS_WINDOWS or os.geteuid() != 0, reason="only root can change its user")
def test_a_host_that_drops_its_privileges_runs_nothing_with_the_old_ones():
    script = """
        import os, shutil, tempfile
        with tempfile.TemporaryDirectory() as folder:
            os.chmod(folder, 0o755)
            os.environ["UNWEDGE_BINARY"] = shutil.copy(unwedge.binary_path(), folder)
            print(unwedge.run_sync(["id", "-u"]).stdout)
            os.seteuid(65534)
            print(unwedge.run_sync(["id", "-u"], cwd="/").stdout)
            os.seteuid(0)
    """
    assert output_of(script).split() == ["0", "65534"]


@pytest.mark.parametrize(
    ("scripts", "words"),
    [
        (None, "cannot start"),
        (("echo not JSON; exec cat", "echo not JSON& set /p a=& set /p b=& set /p c="), KILLED),
        (('exec "$REAL" bridge 0.0.0', '"%REAL%" bridge 0.0.0'), "cannot serve a package of version 0.0.0"),
    ],
)
def test_a_wrong_command_is_an_error(scripts, words, monkeypatch):
    monkeypatch.setenv("REAL", str(unwedge.binary_path()))
    monkeypatch.setenv("UNWEDGE_BINARY", str(write_script("wrong", *scripts)) if scripts else os.path.abspath("wrong"))
    with python(f"unwedge.run_sync({TRUE})") as host:
        _, stderr = host.communicate(timeout=PATIENCE)
    assert "BridgeError" in stderr and words in stderr
