"""A scripted model on loopback, which speaks each client's API. It knows only what its client sends it."""

import hashlib
import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from typing import Any, ClassVar

CLIENTS = ["claude", "codex", "pi", "opencode"]

Json = dict[str, Any]


def digest(text: str) -> str:
    lines = re.findall(r"line \d{4} [0-9a-f]{32} of 60 kB", text)
    return f"{len(lines)} lines, {hashlib.sha256(''.join(lines).encode()).hexdigest()}"


@dataclass
class Call:
    tool: str
    arguments: Json = field(default_factory=dict)
    # `None` for one of the client's own tools.
    server: str | None = "unwedge"


@dataclass
class Turn:
    """A prompt, and the results of the calls that the model has made since."""

    prompt: str = ""
    results: list[str] = field(default_factory=list)


def last_turn(history: Iterator[tuple[str, str]]) -> Turn:
    turn = Turn()
    for kind, text in history:
        if kind == "result":
            turn.results.append(text)
        elif prompt := re.search(r"Notice from unwedge.*|please do \d+", text):
            turn = Turn(prompt[0])
    return turn


def decide(turn: Turn) -> Call | None:
    """The model's next call, or `None` at the end of its turn. It answers an ask with a digest of it."""
    match turn.prompt.split(), turn.results:
        case ["please", "do", number], results if len(results) < len(Model.scripts[int(number)]):
            return Model.scripts[int(number)][len(results)]
        case ["Notice", *_], [] | [*_, _] if not turn.results or "goes on" in turn.results[-1]:
            return Call("wait", {"seconds": 0})
        case ["Notice", *_], [*_, last] if asker := re.search(r"Ask from (\w+)", last):
            return Call("ask", {"to": asker[1], "message": "And you?", "timeout": 5})
        case ["Notice", *_], [*parts, before, _] if "Ask from" in before:
            return Call("reply", {"message": digest("".join([*parts, before]))})
    return None


def text_of(content: Any) -> str:
    return content if isinstance(content, str) else "\n".join(it.get("text", "") for it in content)


def claudes_history(request: Json) -> Iterator[tuple[str, str]]:
    for message in request["messages"]:
        content = message["content"]
        for block in [{"text": content}] if isinstance(content, str) else content:
            if block.get("type") == "tool_result":
                yield "result", text_of(block.get("content", ""))
            elif message["role"] != "assistant":
                yield "prompt", block.get("text", "")


def codexs_history(request: Json) -> Iterator[tuple[str, str]]:
    for item in request["input"]:
        if item.get("type") == "function_call_output":
            yield "result", text_of(item["output"])
        elif item.get("role") == "user":
            yield "prompt", text_of(item["content"])


def chat_history(request: Json) -> Iterator[tuple[str, str]]:
    for message in request["messages"]:
        if message["role"] in ("tool", "user"):
            yield "result" if message["role"] == "tool" else "prompt", text_of(message["content"])


def claudes_events(call: Call | None) -> list[Json]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "model": "scripted", "content": []}
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Finished."}
    if call:
        name = f"mcp__{call.server}__{call.tool}" if call.server else call.tool
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
    return [
        {"type": "message_start", "message": {"type": "message", **message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def codexs_events(call: Call | None) -> list[Json]:
    response = {"id": f"resp_{uuid.uuid4().hex}"}
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Finished."}]}
    if call:
        item = {"type": "function_call", "name": call.tool, "call_id": uuid.uuid4().hex}
        item["arguments"] = json.dumps(call.arguments)
        if call.server:
            item["namespace"] = f"mcp__{call.server}"
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def chat_events(call: Call | None) -> list[Json]:
    delta: Json = {"role": "assistant", "content": "Finished."}
    if call:
        name = f"{call.server}_{call.tool}" if call.server else call.tool
        function = {"name": name, "arguments": json.dumps(call.arguments)}
        delta = {"tool_calls": [{"index": 0, "id": uuid.uuid4().hex, "type": "function", "function": function}]}
    chunk = {"id": uuid.uuid4().hex, "object": "chat.completion.chunk", "model": "scripted"}
    return [
        chunk | {"choices": [{"index": 0, "delta": delta}]},
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}]},
    ]


APIS = {
    "claude": (claudes_history, claudes_events),
    "codex": (codexs_history, codexs_events),
    "pi": (chat_history, chat_events),
    "opencode": (chat_history, chat_events),
}


class Model(BaseHTTPRequestHandler):
    """Each client's URL begins with its name."""

    # The calls that the prompt `please do N` leads to.
    scripts: ClassVar[list[list[Call]]] = []
    finished: ClassVar[dict[str, list[Turn]]] = {client: [] for client in CLIENTS}

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        client = self.path.split("/")[1]
        history, events = APIS[client]
        # A request without tools is for a title or the like.
        turn = last_turn(history(request)) if request.get("tools") else Turn()
        call = decide(turn)
        if turn.prompt and not call:
            self.finished[client].append(turn)

        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events(call):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
