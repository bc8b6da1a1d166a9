"""Writes the store that a released binary leaves after a short run, for released_test.go.

Usage: write.py BINARY STORE EMPTY_DIRECTORY [--store-key-file FILE | --first-release]
"""

import json
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

BINARY, STORE, ROOT, *FLAGS = sys.argv[1:]
WORKSPACE = Path(ROOT, "workspace")
FIRST = FLAGS == ["--first-release"]
COMMON = ["--store", STORE, "--run-id", "job", "--workspace", str(WORKSPACE), *([] if FIRST else FLAGS)]
MODEL = "claude-sonnet-4-5"
answers: list[dict] = []
messages: list[dict] = [{"role": "user", "content": "Do the job."}]


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        block = answers.pop()
        reason = "tool_use" if block["type"] == "tool_use" else "end_turn"
        usage = {"input_tokens": 1000, "output_tokens": 100}
        answer = {"type": "message", "role": "assistant", "model": MODEL, "content": [block]}
        body = json.dumps(answer | {"id": "msg", "stop_reason": reason, "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def start(state: str) -> subprocess.Popen:
    upstream = f"http://127.0.0.1:{model.server_port}"
    flags = ["--upstream", upstream, "--state-dir", str(Path(ROOT, state))]
    pod = subprocess.Popen([BINARY, "serve", *COMMON, *flags, *([] if FIRST else ["--journal-arguments"])])
    time.sleep(3)
    return pod


def ask(block: dict) -> None:
    answers.append(block)
    body = json.dumps({"model": MODEL, "max_tokens": 999, "tools": [{"name": "sh"}], "messages": messages})
    headers = {"Content-Type": "application/json"}
    urllib.request.urlopen(urllib.request.Request("http://127.0.0.1:7461/v1/messages", body.encode(), headers))
    messages.append({"role": "assistant", "content": [block]})
    time.sleep(2)


def step(number: int, command: str) -> None:
    ask({"type": "tool_use", "id": f"toolu_{number}", "name": "sh", "input": {"command": command}})
    subprocess.run(["sh", "-c", command], cwd=WORKSPACE, check=True)
    result = {"type": "tool_result", "tool_use_id": f"toolu_{number}", "content": "ok"}
    messages.append({"role": "user", "content": [result]})


def finish(pod: subprocess.Popen) -> None:
    ask({"type": "text", "text": "Done."})
    messages.append({"role": "user", "content": "Go on."})
    pod.terminate()
    assert pod.wait() == 0


def lose_workspace() -> None:
    for file in WORKSPACE.iterdir():
        file.unlink()


model = HTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=model.serve_forever, daemon=True).start()
WORKSPACE.mkdir()
(WORKSPACE / "app.env").write_text("PHRASE=open!sesame\n")
pod = start("first")
step(1, "echo 1 > a")
step(2, "echo 2 > b")
if FIRST:
    finish(pod)
else:
    step(3, "echo deploy 'open!sesame' > half")
    pod.kill()
    del messages[-2:]
lose_workspace()
pod = start("second")
step(4, "echo 4 > c")
if not FIRST:
    step(5, "echo 5 > d")
    finish(pod)
    subprocess.run([BINARY, "undo", *COMMON, "--yes"], check=True)
    pod = start("second")
step(6, "echo 6 > e")
finish(pod)
