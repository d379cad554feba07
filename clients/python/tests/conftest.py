import asyncio
import inspect
import os
import subprocess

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


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("CLAUDE_", "CODEX_", "PI_", "UNWEDGE_")) and name != "UNWEDGE_BINARY":
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("UNWEDGE_DIR", str(tmp_path / "b"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def broker(tmp_path):
    with subprocess.Popen([unwedge.binary_path(), "broker"], stderr=subprocess.DEVNULL) as process:
        eventually_sync((tmp_path / "b/broker.sock").exists)
        yield process
        process.kill()


@pytest.fixture(params=["hub", "broker"])
def hub(request):
    if request.param == "broker":
        request.getfixturevalue("broker")
    hub = unwedge.connect() if request.param == "broker" else unwedge.Hub()
    yield hub
    asyncio.run(hub.aclose())
