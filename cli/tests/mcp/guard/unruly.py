"""An MCP server that misbehaves on request. Each tool is a function below.

It appends its pid to `starts`, and each line that it reads to `got`. The file `at_start`, if there
is one, is Python code that it runs as it starts.
"""

import fcntl
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time

lock, answers, cancels, calls = threading.Lock(), queue.SimpleQueue(), {}, []
ignored = set()


def write(text):
    with lock:
        sys.stdout.buffer.write(text.encode("utf-8", "surrogateescape") + b"\n")
        sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}))


def note(file, text):
    with open(file, "a") as out:
        out.write(f"{text}\n")


def say(request, *texts, **more):
    content = [{"type": "text", "text": text} for text in texts]
    send(id=request["id"], result={"content": content, **more})


def count(request):
    calls.append(request)
    say(request, str(len(calls)))


def hang(request):
    print("still thinking", file=sys.stderr, flush=True)


def locked(request):
    with open("db") as file:
        fcntl.flock(file, fcntl.LOCK_EX)


def late(request):
    cancels.setdefault(request["id"], threading.Event()).wait()
    say(request, "late")
    send(method="custom/done")


def report(request, steps):
    for step in range(steps):
        token = request["params"]["_meta"]["progressToken"]
        send(method="notifications/progress", params={"progressToken": token, "progress": step})
        time.sleep(0.05)


def progress(request, steps):
    report(request, steps)
    say(request, "done")


def elicit(request):
    send(id=0, method="elicitation/create", params={"message": "sure?"})
    answer = answers.get()
    assert answer["id"] == 0, answer
    say(request, json.dumps(answer))


def crash(request, words="out of cheese"):
    print(words, file=sys.stderr, flush=True)
    with lock:
        os.write(1, f'{{"jsonrpc":"2.0","id":{request["id"]},"result":"{"x" * 3000}'.encode())
    os._exit(3)


def freeze(request):
    os.kill(os.getpid(), signal.SIGSTOP)


def block(request, work, seconds):
    end = time.monotonic() + seconds
    if work == "compute in a child":
        subprocess.run(["timeout", str(seconds), "sh", "-c", "while :; do :; done"], check=False)
    elif work == "wait for a child":
        subprocess.run(["sleep", str(seconds)], check=False)
    while time.monotonic() < end:
        if work == "print":
            print("on it", file=sys.stderr, flush=True)
            time.sleep(0.1)
    send(method="custom/done")


def task(request):
    """Reports progress for 5 s, and then gives its result to whoever has asked for that."""
    send(id=request["id"], result={"task": {"taskId": "t", "status": "working"}})
    report(request, 100)
    say(answers.get(), "done")


def give(request, result):
    send(id=request["id"], result=result)


strict = give


def mute(request):
    os.close(1)


def hoard(request):
    calls.append(b"x" * (400 << 20))


def raw(request, lines):
    for line in lines:
        write(line.replace("ID", json.dumps(request["id"])))


def noisy(request):
    sys.stderr.write("noise\n" * 4_000_000)
    say(request, "done")


def huge(request, size):
    write(f'{{"result":{{"content":[{{"type":"text","text":"{"x" * size}"}}]}},"jsonrpc":"2.0","id":{request["id"]}}}')


def blocks(request, content):
    structured = {"copy": content[2]["text"], "other": "x" * 100}
    send(id=request["id"], result={"structuredContent": structured, "content": content})


def getenv(request, name):
    say(request, os.environ.get(name, ""))


def breed(request):
    """Leaves a child, a child in a session of its own and a daemon, none of which heeds SIGTERM."""
    code = "trap '' TERM; exec >/dev/null 2>&1; sleep 600 & echo $! >>brood; setsid sleep 600 & echo $! >>brood"
    # On macOS, only an inherited descriptor leads to an orphan that is one of the system's own programs.
    subprocess.run(["sh", "-c", code], check=True, close_fds=False)
    daemon = subprocess.Popen(["sleep", "600"], start_new_session=True)
    note("brood", f"{daemon.pid} {os.getpid()}")
    say(request, "bred")


def handle(message):
    method, params = message.get("method"), message.get("params", {})
    if method in ignored:
        return
    if method in ("initialize", "server/discover"):
        lists = {"tools": {"listChanged": True}, "prompts": {}}
        send(id=message["id"], result={"protocolVersion": "2025-06-18", "capabilities": lists})
    elif method == "tools/call":
        tool = globals()[params["name"]]
        if tool in (freeze, block):
            return tool(message, **params["arguments"])
        threading.Thread(target=tool, args=[message], kwargs=params.get("arguments"), daemon=True).start()
    elif method == "tools/list":
        schema = {"type": "object", "properties": {"n": {"type": "number"}}}
        closed = {**schema, "additionalProperties": False}
        tools = [{"name": "give", "outputSchema": schema}, {"name": "strict", "outputSchema": closed}]
        send(id=message["id"], result={"tools": tools})
    elif method == "tasks/get":
        give(message, params["result"])
    elif method == "subscriptions/listen":
        meta = {"io.modelcontextprotocol/subscriptionId": message["id"]}
        send(method="notifications/subscriptions/acknowledged", params={**params, "_meta": meta})
    elif (
        method in ("logging/setLevel", "resources/subscribe", "resources/unsubscribe") and "bad" not in params.values()
    ):
        send(id=message["id"], result={})
    elif method == "notifications/cancelled":
        cancels.setdefault(params["requestId"], threading.Event()).set()
    elif method in (None, "tasks/result"):
        answers.put(message)
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": f"no {method}"})


note("starts", os.getpid())
if os.path.exists("at_start"):
    with open("at_start") as code:
        exec(code.read())  # noqa: S102 - a test supplies this code
for line in sys.stdin:
    note("got", line.rstrip("\n"))
    messages = json.loads(line)
    for message in messages if isinstance(messages, list) else [messages]:
        handle(message)
if "the end of stdin" in ignored:
    time.sleep(600)
