"""A chat-completions server on loopback whose replies a test can script."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from promptward.protocol.schema import format_value
from support.sim_provider import CASE, Prompt, SimulatedTask


class ErrorReply(NamedTuple):
    status: int
    message: str = "scripted fault"
    code: str | None = None


class RawReply(NamedTuple):
    """A literal HTTP response. `body` is a JSON value or bytes."""

    status: int
    body: object
    headers: tuple = ()


class TruncatedReply(NamedTuple):
    """A reply with the finish reason `length`."""

    text: str


def build_tool_reply(*calls):
    """Return a response body with `calls`, each with a name and arguments as a dict or as text."""
    tool_calls = [
        {"id": f"call_{index}", "type": "function", "function": call | {"arguments": format_value(call["arguments"])}}
        for index, call in enumerate(calls)
    ]
    message = {"role": "assistant", "content": None, "tool_calls": tool_calls}
    choice = {"index": 0, "finish_reason": "tool_calls", "message": message}
    return {
        "id": "reply",
        "model": "task",
        "choices": [choice],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    }


class ModelRequest(NamedTuple):
    path: str
    headers: dict
    body: dict

    @property
    def is_reflection(self):
        return "reflector" in self.body["model"]

    @property
    def system(self):
        return self.body["messages"][0]["content"]

    @property
    def last(self):
        return self.body["messages"][-1]["content"]

    @property
    def cases(self):
        return list(dict.fromkeys(map(int, CASE.findall(str(self.last)))))


class MockModelServer:
    """`answer` maps a ModelRequest to text, a JSON body or a `*Reply`. The default is `simulate`."""

    def __init__(self):
        self.world = SimulatedTask()
        self.answer = self.simulate
        self.requests = []
        self.in_flight = 0
        self.peak = 0
        self._lock = threading.Lock()
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()

    def simulate(self, request):
        if request.is_reflection:
            return f"```\n{self.world.reflect(Prompt.read(request.last), request.cases).text()}\n```"
        return self.world.answer(Prompt.read(request.system), request.cases[-1]) if request.cases else "queue-a"

    def script_reflection(self, reply):
        self.answer = lambda request: reply if request.is_reflection else self.simulate(request)

    def respond(self, request):
        with self._lock:
            self.requests.append(request)
            self.in_flight += 1
            self.peak = max(self.peak, self.in_flight)
        try:
            answer = self.answer(request)
        finally:
            with self._lock:
                self.in_flight -= 1
        if isinstance(answer, ErrorReply):
            return RawReply(answer.status, {"error": {"message": answer.message, "code": answer.code}})
        if isinstance(answer, RawReply | dict):
            return answer if isinstance(answer, RawReply) else RawReply(200, answer)
        text, finish_reason = (answer.text, "length") if isinstance(answer, TruncatedReply) else (answer, "stop")
        choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": text}}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        return RawReply(200, {"id": "reply", "model": request.body["model"], "choices": [choice], "usage": usage})

    def close(self):
        self._http.shutdown()
        self._http.server_close()


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Ignore errors: tests close connections deliberately."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.owner.respond(ModelRequest(self.path, headers, body))
        data = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        for name, value in response.headers:
            self.send_header(name, value)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
