"""The account of a run."""

import base64
from dataclasses import dataclass, field
from typing import Literal

from ._bridge import Json


def text_of(data: bytes) -> str:
    return data.decode(errors="replace").replace("\0", "\ufffd")


@dataclass(frozen=True)
class Output:
    """What was kept of one stream. If it passed the cap, a `[truncated: …]` line stands for the rest."""

    data: bytes
    """The bytes, unchanged."""
    total: int
    """How many bytes were written, kept or not."""
    truncated: bool
    _text: str | None = field(default=None, repr=False)

    @property
    def text(self) -> str:
        """The bytes as text, with U+FFFD for NUL and for what is not UTF-8."""
        return text_of(self.data) if self._text is None else self._text

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class WaitingFor:
    kind: Literal[
        "cpu", "sleep", "input", "lock", "network", "listening", "pipe", "child", "disk", "stopped", "unknown"
    ]
    detail: str
    """One line for a person or a model."""


@dataclass(frozen=True)
class ProcessInfo:
    pid: int
    command: str
    """Its command line, with only the arguments that are clearly harmless."""
    waiting_for: WaitingFor | None = None


@dataclass(frozen=True)
class Spill:
    path: str
    bytes: int
    truncated: bool
    error: str | None = None


@dataclass(frozen=True)
class Report:
    """How a run ended. `str(report)` says that in one line, with the diagnosis."""

    outcome: Literal["exited", "signaled", "timed_out", "idle_timed_out", "cancelled", "memory_exceeded"]
    success: bool
    """Whether the child exited by itself with code 0."""
    code: int | None
    signal: int | None
    stdout: Output
    stderr: Output
    summary: str
    diagnosis: str
    """What its processes were waiting for, if it had to be stopped."""
    running: tuple[ProcessInfo, ...]
    """Those processes."""
    kept: tuple[ProcessInfo, ...]
    """What was left running on purpose."""
    descendants_ended: int
    survivors: tuple[int, ...]
    """The pids that outlasted SIGKILL."""
    incomplete: bool
    """Whether a scan was stuck, so that processes may be alive that are not in `kept` or `survivors`."""
    escalated: bool
    """Whether SIGKILL was needed."""
    duration_ms: int
    silent_ms: int
    """For how long it had printed nothing."""
    spill: Spill | None
    shell_was_updated: bool | None
    """For a shell's command, whether its changes to the folder, variables and functions last."""

    def __str__(self) -> str:
        return self.summary


def report_of(wire: Json) -> Report:
    return Report(
        outcome=wire["outcome"],
        success=wire["success"],
        code=wire["code"],
        signal=wire["signal"],
        stdout=_output_of(wire["stdout"]),
        stderr=_output_of(wire["stderr"]),
        summary=wire["summary"],
        diagnosis=wire["diagnosis"],
        running=tuple(map(_process_of, wire["running"])),
        kept=tuple(map(_process_of, wire["kept"])),
        descendants_ended=wire["descendants_ended"],
        survivors=tuple(wire["survivors"]),
        incomplete=wire.get("incomplete", False),
        escalated=wire["escalated"],
        duration_ms=wire["duration_ms"],
        silent_ms=wire["silent_ms"],
        spill=Spill(**wire["spill"]) if "spill" in wire else None,
        shell_was_updated=wire.get("shell_was_updated"),
    )


def _output_of(wire: Json) -> Output:
    return Output(base64.b64decode(wire["data"]), wire["total"], wire["truncated"], wire.get("text"))


def _process_of(wire: Json) -> ProcessInfo:
    waiting_for = WaitingFor(**wire["waiting_for"]) if "waiting_for" in wire else None
    return ProcessInfo(wire["pid"], wire["command"], waiting_for)
