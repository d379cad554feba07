import asyncio
import inspect
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import PATIENCE, eventually_sync

import unwedge


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs an async test on a loop of its own."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), 2 * PATIENCE))
    return True


@pytest.fixture
def tmp_path():
    """pytest's own is too long for a socket on macOS. On Windows, a folder that a process is in cannot be deleted."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("CLAUDE_", "CODEX_", "PI_", "UNWEDGE_")) and name != "UNWEDGE_BINARY":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setenv("UNWEDGE_DIR", str(tmp_path / "b"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def broker(tmp_path):
    log = tmp_path / "broker.log"
    with log.open("wb") as stderr, subprocess.Popen([unwedge.binary_path(), "broker"], stderr=stderr) as process:
        try:
            eventually_sync(lambda: b"listens on" in log.read_bytes())
            yield process
        finally:
            process.kill()


@pytest.fixture(params=["hub", "broker"])
def hub(request):
    if request.param == "broker":
        request.getfixturevalue("broker")
    hub = unwedge.connect() if request.param == "broker" else unwedge.Hub()
    yield hub
    asyncio.run(hub.aclose())
