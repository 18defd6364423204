"""The process in which trainmark times a framework. It answers each line of JSON with one line.

trainmark embeds the files of this folder, and they must run on Python 3.9.
"""

from __future__ import annotations

import faulthandler
import json
import math
import os
import platform
import signal
import sys
import traceback
from typing import Any

from briefing import FOLDER, Job, Json, Refusal, is_out_of_memory

CHANNEL = 3
MOST_LINES, MOST_LETTERS = 200, 600


def load_driver(job: Job) -> Any:
    try:
        if job.config["framework"] in ("tensorflow", "jax"):
            import keras_backends

            return keras_backends.load_driver(job)
        import torch_driver

        return torch_driver.Driver(job)
    except ImportError as error:
        what = f"has no {error.name}" if isinstance(error, ModuleNotFoundError) else "is broken"
        raise Refusal("unsupported", f"{sys.executable} {what} ({error})") from error


def describe_failure(error: BaseException, job: Job | None) -> Json:
    if isinstance(error, Refusal):
        return {"failure": error.kind, "message": str(error)}
    report = traceback.TracebackException.from_exception(error)
    own_file = job.own_file() if job else None
    own = [frame for frame in report.stack if frame.filename == str(own_file)]
    if own:
        del report.stack[: report.stack.index(own[0])]
    said = str(error).strip().splitlines() or [""]
    # From a DataLoader's worker comes a whole traceback, which ends with the cause.
    words = said[-1 if said[0].startswith("Caught ") else 0][:MOST_LETTERS]
    words = words.removeprefix(f"{type(error).__name__}: ")
    place = f"{own_file.name}:{own[-1].lineno}: " if own and own_file else ""
    lines = "".join(report.format()).replace(f"{FOLDER}/", "").splitlines()
    return {
        "failure": "memory" if is_out_of_memory(error) else "exception",
        "message": f"{place}{type(error).__name__}{': ' if words else ''}{words}",
        "traceback": [line[:MOST_LETTERS] for line in lines[-MOST_LINES:]],
    }


def for_json(value: Any) -> Any:
    """JSON has no NaN, and trainmark reads neither a zero byte nor half of a surrogate pair."""
    if isinstance(value, dict):
        return {key: for_json(each) for key, each in value.items()}
    if isinstance(value, list):
        return [for_json(each) for each in value]
    if isinstance(value, str):
        return value.replace("\0", "?").encode(errors="replace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def main() -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    os.set_inheritable(CHANNEL, False)
    job = driver = None
    with open(CHANNEL, "rb") as requests, open(CHANNEL, "wb", closefd=False) as replies:
        for line in requests:
            request = json.loads(line)
            action = request.pop("do")
            try:
                if action == "start":
                    job = Job(**request)
                    driver = load_driver(job)
                    versions = {"python": platform.python_version(), **driver.versions()}
                    reply = {"framework": {"versions": versions}}
                else:
                    reply = getattr(driver, action)(**request)
            except BaseException as error:
                reply = describe_failure(error, job)
            replies.write(json.dumps(for_json(reply)).encode() + b"\n")
            replies.flush()


if __name__ == "__main__":
    main()
