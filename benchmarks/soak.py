"""Trains from files and serves for a long time, and fails if memory or descriptors grow."""

import argparse
import http.client
import itertools
import json
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from harness import TRAINMARK, Json

ALLOWED_BYTES = 1 << 20
# A record's series and rates need ten numbers of each step, in arrays that double.
BYTES_FOR_A_STEP = 160
LOOKS = 600
SIDE = 16
SMALL = ("convnet", f"--image-size={SIDE}", "--threads=1", "--tune=0", "--device=cpu")
ROUTE = "/v2/models/convnet"


def family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(p for f in lists for child in f.read_text().split() for p in family(int(child)))]


def resident_bytes(pid: int) -> int:
    """Its own pages, in memory or in swap. Those of files come and go with the page cache."""
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", status)))


@dataclass
class Watched:
    name: str
    process: subprocess.Popen[str]
    log: Path
    memory: list[int] = field(default_factory=list)
    descriptors: list[int] = field(default_factory=list)

    def give_up(self) -> NoReturn:
        sys.exit(f"{self.name} ended with code {self.process.wait()}:\n{self.log.read_text()}")

    def look(self) -> None:
        if self.process.poll() is not None:
            self.give_up()
        pids = family(self.process.pid)
        self.memory.append(sum(map(resident_bytes, pids)))
        self.descriptors.append(sum(len(list(Path(f"/proc/{p}/fd").iterdir())) for p in pids))

    def judge(self, work: str, allowed_bytes: int) -> bool:
        """Prints a row. The second sixth is held against the last; the first is the warm-up."""
        sixth = len(self.memory) // 6
        windows = slice(sixth, 2 * sixth), slice(-sixth, None)
        early, late = (statistics.median(self.memory[w]) for w in windows)
        # The fewest, since a file or a connection may be in use at any one look.
        fewest, fewest_late = (min(self.descriptors[w]) for w in windows)
        is_steady = late - early <= allowed_bytes and fewest_late <= fewest
        print(
            f"| {self.name} | {work} | {early / 2**20:.2f}, {late / 2**20:.2f} "
            f"| {fewest}, {fewest_late} | {'steady' if is_steady else 'GROWS'} |"
        )
        return is_steady


class Client:
    """Good requests on one connection and on new ones, bad ones, and ones that are abandoned."""

    def __init__(self, port: int) -> None:
        self.port, self.sent = port, 0
        self.kept = self.connect()
        self.kept.request("GET", ROUTE)
        shape = [1, *json.load(self.kept.getresponse())["inputs"][0]["shape"][1:]]
        count = shape[1] * shape[2] * shape[3]
        tensor = {"name": "input", "datatype": "FP32", "shape": shape}
        self.as_json = json.dumps({"inputs": [tensor | {"data": [0.5] * count}]}).encode()
        head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": 4 * count}}]})
        self.as_binary = head.encode() + bytes(4 * count)
        self.binary_header = {"Inference-Header-Content-Length": str(len(head))}
        self.turns = itertools.cycle((self.ask_well, self.ask_badly, self.ask_about, self.abandon))

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)

    def expect(self, code: int, connection: http.client.HTTPConnection) -> None:
        self.sent += 1
        answer = connection.getresponse()
        body = answer.read()
        if answer.status != code:
            sys.exit(f"the server answered {answer.status}, and not {code}: {body!r}")

    def ask_well(self) -> None:
        self.kept.request("POST", f"{ROUTE}/infer", self.as_binary, self.binary_header)
        self.expect(200, self.kept)
        with closing(self.connect()) as fresh:
            fresh.request("POST", f"{ROUTE}/infer", self.as_json)
            self.expect(200, fresh)

    def ask_badly(self) -> None:
        for body in (self.as_json[:-9], self.as_json.replace(b"FP32", b"FP64")):
            self.kept.request("POST", f"{ROUTE}/infer", body)
            self.expect(400, self.kept)

    def ask_about(self) -> None:
        for path, code in (("/metrics", 200), (f"{ROUTE}/stats", 200), ("/nothing", 404)):
            self.kept.request("GET", path)
            self.expect(code, self.kept)

    def abandon(self) -> None:
        head = f"POST {ROUTE}/infer HTTP/1.1\r\nContent-Length: {len(self.as_json)}\r\n\r\n"
        for body in (self.as_json, self.as_json[:100]):
            with socket.create_connection(("127.0.0.1", self.port)) as connection:
                connection.sendall(head.encode() + body)
            self.sent += 1


def soak(program: Path, seconds: float, rate: float, folder: Path, stack: ExitStack) -> bool:
    def start(name: str, *words: str) -> Watched:
        with (folder / f"{name}.log").open("w") as log:
            command = [str(program), *words, f"--out={name}"]
            process = subprocess.Popen(
                command, cwd=folder, stdout=subprocess.PIPE, stderr=log, text=True
            )
        stack.callback(process.kill)
        return Watched(name, process, Path(log.name))

    def finish(watched: Watched) -> Json:
        watched.process.communicate()
        if watched.process.returncode:
            watched.give_up()
        (path,) = (folder / watched.name).glob("*.json")
        record: Json = json.loads(path.read_text())
        return record

    finish(start("generate", "data", "generate", "celeba", "--samples=2048", "--to=jpeg"))
    finish(start("pack", "data", "pack", "jpeg", "--shard-size=2MiB", "--to=tar"))
    # They test after each epoch, and outlast the looks.
    length = ("--epochs=100000", f"--duration={seconds + 10}")
    training = ("train", *SMALL, "--batch=64", "--workers=2", *length)
    trainings = [
        start("files", *training, "--data=jpeg"),
        start("shards", *training, "--data=tar"),
    ]
    server = start("serving", "serve", *SMALL, "--port=0", "--client-timeout=600")
    began = time.monotonic()
    assert server.process.stdout
    address = re.search(r"http://127\.0\.0\.1:(\d+)", server.process.stdout.readline())
    if not address:
        server.give_up()
    client = Client(int(address[1]))

    while (elapsed := time.monotonic() - began) < seconds:
        if len(server.memory) < LOOKS * elapsed / seconds:
            for watched in (*trainings, server):
                watched.look()
        if client.sent < rate * elapsed:
            next(client.turns)()
        else:
            time.sleep(min(2 / rate, seconds / LOOKS))

    server.process.terminate()
    finish(server)
    print("| Run | Work | MiB, early and late | Descriptors | Verdict |\n|---|---|---|---|---|")
    is_steady = server.judge(f"{client.sent:,} requests", ALLOWED_BYTES)
    for watched in trainings:
        steps = len(finish(watched)["series"]["loss"])
        is_steady &= watched.judge(f"{steps:,} steps", ALLOWED_BYTES + steps * BYTES_FOR_A_STEP)
    return is_steady


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3600)
    parser.add_argument("--rate", type=float, default=40, help="requests a second")
    parser.add_argument("--program", type=Path, default=TRAINMARK)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        is_steady = soak(flags.program.resolve(), flags.seconds, flags.rate, Path(folder), stack)
    sys.exit(0 if is_steady else 1)


if __name__ == "__main__":
    main()
