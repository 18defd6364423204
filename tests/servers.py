"""Servers on loopback: the program's own, and one whose timing a test decides."""

import http.client
import json
import re
import socket
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server:
    def __init__(self, trainmark, model, *words):
        self.trainmark, self.route = trainmark, f"/v2/models/{model}"
        self.process = trainmark.start("serve", model, "--port=0", "--tune=0", *words)
        line = self.process.stdout.readline()
        found = re.search(r"http://127\.0\.0\.1:(\d+)", line)
        assert found, line + self.process.stderr.read()
        self.url, self.port = found[0], int(found[1])

    def ask(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            answer = connection.getresponse()
            return answer.status, answer.read(), answer.headers
        finally:
            connection.close()

    def infer(self, request, tail=None):
        body = request if isinstance(request, bytes) else json.dumps(request).encode()
        headers = {} if tail is None else {"Inference-Header-Content-Length": len(body)}
        return self.ask("POST", f"{self.route}/infer", body + (tail or b""), headers)

    def metrics(self):
        lines = self.ask("GET", "/metrics")[1].decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {re.sub(r'model="[^"]*",?|trainmark_', "", key): float(n) for key, n in pairs}

    def stop(self):
        self.process.terminate()
        return self.trainmark.finish(self.process)


@contextmanager
def serving(trainmark, model, *words):
    server = Server(trainmark, model, *words)
    try:
        yield server
        if server.process.returncode is None:
            outcome = server.stop()
            assert outcome.code == 0, outcome.stderr
    finally:
        server.process.kill()


def opened(server, length):
    client = socket.create_connection(("127.0.0.1", server.port), timeout=20)
    head = f"POST {server.route}/infer HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n"
    client.sendall(head.encode())
    return client


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, code, body):
        text = json.dumps(body)
        head = f"HTTP/1.1 {code} x\r\nContent-Length: {len(text)}\r\n\r\n"
        self.wfile.write((head + text).encode())

    def do_GET(self):
        if self.server.statistics and self.path.endswith("/stats"):
            self.reply(200, {"model_stats": [{"inference_stats": self.server.statistics()}]})
            return
        found = self.path in ("/v2/models/m", "/v2/models/m/versions/7")
        self.reply(200 if found else 404, {"inputs": self.server.inputs})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        server, now = self.server, time.monotonic()
        # One worker that takes requests in order, kept as the time at which it is next free.
        with server.lock:
            number = len(server.bodies)
            server.bodies.append(body)
            server.last_path = self.path
            server.arrivals.append(now)
            due = server.free_at = max(server.free_at, now) + server.seconds(number)
        time.sleep(max(due - time.monotonic(), 0))
        if code := server.code(number):
            self.reply(code, server.answer if code == 200 else server.complaint)
        else:
            self.close_connection = True


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        """A client that has given up is no fault of the test's."""


@contextmanager
def scripted(seconds=lambda _: 0, code=lambda _: 200, inputs=None):
    """The model "m". Each function takes a request's number; the code 0 drops the connection."""
    with ScriptedServer(("127.0.0.1", 0), Scripted) as server:
        server.seconds, server.code = seconds, code
        server.answer, server.statistics = {"outputs": []}, None
        server.complaint = {"error": "out of luck"}
        server.inputs = inputs or [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}]
        server.lock, server.free_at, server.bodies, server.arrivals = threading.Lock(), 0, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
