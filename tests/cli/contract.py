"""What programs may rely on, as the program shows it today.

Each topic gives a mapping from a promise to its kind. `fixtures/contract-v1.json` holds those of
the releases so far. To add a new release's, which takes none away:

    PYTHONPATH=tests python3 tests/cli/contract.py
"""

import json
import re
import shlex
import signal
import tempfile
from functools import partial
from pathlib import Path

import pytest

from corpora import write_translations
from files import idx_files, write_folder
from gpu_doubles import MigCard, OnDoubles
from processes import worker_with
from running import ROOT, Trainmark
from servers import serving
from voc import add_image

FROZEN = ROOT / "tests" / "fixtures" / "contract-v1.json"
KINDS = {
    bool: "boolean",
    int: "number",
    float: "number",
    str: "text",
    list: "array",
    dict: "object",
}
# Whether these are there depends on the machine, or on how the run's times fell.
OCCASIONAL = re.compile(
    r"^(warnings|[ab]\.system\.|system\.(environment\.|network\[|infiniband\[))"
    r"|(below_ceiling|gpu_libraries|nvml_failures)\[|\.(low|high)$"
)

ONE = "--threads=1 --tune=0"
SMALL = f"convnet --image-size=8 --batch=2 {ONE}"
TINY = f"--size=tiny --batch=2 --steps=2 {ONE}"
# The commands of a topic run in one folder, in order.
RUNS = {
    "training": [
        f"train {SMALL} --steps=4 --out=a",
        f"train convnet --data=bands --batch=8 --target-accuracy=0.3 --profile {ONE} --out=b",
        "compare a a --price=1,2",
        "report b --csv",
        "check a --spec=spec.yaml --expect=absent",
        "predict convnet --from=a --ranks=4 --link=25Gbit",
        "predict resnet18 --throughput=100 --ranks=16 --ranks-per-node=8 --link=25Gbit",
        f"explain convnet --data=bands --batch=8 --duration=0.3 {ONE}",
    ],
    "tasks": [
        f"train gpt2 --seq=8 {TINY}",
        f"train transformer --data=pairs {TINY}",
        f"train deepspeech2 --seq=20 {TINY}",
        f"train faster_rcnn --data=voc --image-size=24 {TINY} --batch=1",
        f"train wgan_gp --image-size=16 {TINY}",
        f"train a3c {TINY}",
    ],
    "failures": [
        f"train {SMALL} --data=bands --epochs=1 --lr=0 --target-accuracy=1",
        f"train {SMALL} --steps=100000000 --lr=0 --timeout=0.2",
        f"train {SMALL} --steps=2 --device=cuda",
        f"train {SMALL} --steps=2 --device=cuda,cpu --strict",
        f"train {SMALL} --steps=2 --device=cuda,cpu",
        "train convnet --batch=0",
        "train convnet --data=absent/folder",
        "system --require=cuda",
        "watch -- sh -c 'exit 7'",
    ],
    "inference": [
        f"train {SMALL} --data=bands --steps=2 --save=w",
        f"infer {SMALL} --data=bands --weights=w --steps=4",
        f"infer {SMALL} --rate=200 --p99=5s --duration=0.2",
        f"share {SMALL} --mode=timeslice --duration=0.1",
    ],
    "data": [
        "data generate cifar --samples=20 --to=made",
        "data scan made",
        "data pack made --to=shards",
        "data dump shards --to=dump.safetensors",
        "data speed shards --batch=4 --workers=1 --duration=0.1 --step-time=10ms",
        "probe storage . --file-size=2MiB --duration=0.1",
    ],
    "machine": [
        "system",
        "list",
        "probe compute --threads=1 --isa=baseline --duration=0.05",
        "probe memory --threads=1 --duration=0.05",
        "run suite.yaml --dry-run",
        "run suite.yaml",
        "import horovod.log",
        "mig plan --gpu=a100-80gb",
    ],
    "ranks": [
        f"train {SMALL} --steps=4 --ranks=2",
        "probe network --ranks=2 --threads=1 --max-size=4KiB --duration=0.1",
    ],
    "gpu": [
        "system",
        f"train {SMALL} --steps=3 --device=cuda",
        "probe bus --max-size=1MiB --duration=0.05",
    ],
    "mig": ["mig apply 3g,2x1g", "mig list", "mig restore"],
}


def fields_of(value, path=""):
    """Each path with its kind. A metric's is its unit, and null's is None."""
    if re.search(r"\bmetrics\.\w+$", path):
        return {path: value["unit"]}
    found = {path: KINDS.get(type(value))} if path else {}
    if isinstance(value, dict):
        for key, part in value.items():
            found |= fields_of(part, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list):
        for part in value:
            found |= fields_of(part, f"{path}[]") if isinstance(part, dict) else {}
    return found


def promises_of(name, code, records):
    found = {"exit code": code, "records printed": len(records)}
    for record in records[-1:]:
        fields = fields_of(record) | {key: record[key] for key in ("command", "status", "origin")}
        # One function stamps every record, so these are listed for `system` alone.
        stamps = () if name == "system" else ("run.", "system.")
        found |= {
            path: kind
            for path, kind in fields.items()
            if not OCCASIONAL.search(path) and not path.startswith(stamps)
        }
    return {name: found}


def write_inputs(folder):
    write_folder(folder / "bands", idx_files())
    write_translations(folder / "pairs", train=8, test=2)
    add_image(folder / "voc", "a", (64, 48), [("red", (5, 6, 30, 40))])
    (folder / "spec.yaml").write_text("results: [{train: convnet, at-least: 1e12}]")
    (folder / "suite.yaml").write_text("cases: [{infer: convnet, steps: 2, threads: 1, tune: 0}]")
    (folder / "horovod.log").write_text("Number of GPUs: 2\nIter #0: 5.0 img/sec per GPU\n")


def runs(topic, trainmark):
    write_inputs(trainmark.folder)
    if topic == "ranks" and trainmark("system", "--require=mpi").code:
        pytest.skip("MPI is not installed")
    if topic in ("gpu", "mig"):
        card = MigCard(trainmark.folder, None).environment() if topic == "mig" else {}
        trainmark = OnDoubles(trainmark.folder, env=card)
    found = {}
    for line in RUNS[topic]:
        command, *words = shlex.split(line)
        outcome = trainmark(command, "--json", *words)
        records = trainmark.saved()[-1:] if command == "watch" else outcome.records
        found |= promises_of(line, outcome.code, records)
    return found


def interruption(trainmark):
    process = trainmark.start("train", *SMALL.split(), "--steps=100000000", "--lr=0", "--json")
    worker_with(process, "--lr=0")
    process.send_signal(signal.SIGINT)
    outcome = trainmark.finish(process)
    return {"exit code": outcome.code, "status": outcome.records[0]["status"]}


def forms_of(row):
    """The ways to write a flag, from its row in the help."""
    flag, value, lists, says = re.fullmatch(r"  (--\S+) (\S*?)(,\.\.)? +(.*)", row).groups()
    if not value or value.startswith("["):
        yield flag
    if value:
        yield f"{flag} VALUE"
    if lists:
        yield f"{flag} LIST"
    if choices := re.search(r": ((?:[\w-]+, )*[\w-]+ or [\w-]+)( \(default \S+\))?$", says):
        yield from (f"{flag}={word}" for word in re.split(", | or ", choices[1]))


def flags(trainmark):
    """The help is printed from the tables that parse the flags."""
    found = {}
    overview = trainmark("--help").stdout.split("Examples:")[0]
    for command in re.findall(r"^  (\w+) ", overview, re.MULTILINE):
        table = trainmark(command, "--help").stdout.split("\nFlags")[1]
        rows = re.sub(r"\n {3,}", " ", table).splitlines()[1:]
        found[command] = {form: True for row in rows for form in forms_of(row)}
    return found


def names(trainmark):
    listed = trainmark.record("list")
    kinds = ("models", "datasets", "suites")
    return {kind: {row["name"]: True for row in listed[kind]} for kind in kinds}


def routes(trainmark):
    found = {}
    tensor = {"name": "input", "datatype": "FP32", "shape": [1, 1, 8, 8], "data": [0] * 64}
    with serving(trainmark, *SMALL.split()) as server:
        asked = [("GET", f"/v2{path}", None) for path in ("", "/health/live", "/health/ready")]
        for model in (server.route, f"{server.route}/versions/1"):
            asked += [("POST", f"{model}/infer", json.dumps({"id": "a", "inputs": [tensor]}))]
            asked += [("GET", model + path, None) for path in ("", "/ready", "/stats")]
        asked += [("POST", f"{server.route}/infer", "{}"), ("GET", "/v2/models/absent", None)]
        for method, path, body in asked:
            status, answer, _ = server.ask(method, path, body)
            found[f"{method} {path} gives {status}"] = fields_of(json.loads(answer or "{}"))
        found["GET /metrics"] = dict.fromkeys(server.metrics(), True)
        sent = trainmark("infer", "convnet", "--url", server.url, "--duration=0.1", "--json")
        found |= promises_of("infer --url", sent.code, sent.records)
        code = server.stop().code
    return found | promises_of("serve", code, [r for r in trainmark.saved() if "url" in r][-1:])


def schema_promises(node, path=""):
    found = {f"{path} may be {word}": True for word in node.get("enum", ())}
    found |= {f"{path} has {key}": True for key in node.get("required", ())}
    for key, part in (node.get("properties", {}) | node.get("definitions", {})).items():
        found |= {f"{path}.{key}": True} | schema_promises(part, f"{path}.{key}")
    for part in (node.get("items"), node.get("additionalProperties"), *node.get("allOf", ())):
        found |= schema_promises(part, path) if isinstance(part, dict) else {}
    return found


def schema(_):
    return schema_promises(json.loads((ROOT / "docs" / "record.schema.json").read_text()))


TOPICS = {observe.__name__: observe for observe in (flags, names, routes, schema, interruption)}
TOPICS |= {topic: partial(runs, topic) for topic in RUNS}


def broken(frozen, found):
    """A field that is null has kept its promise, as where a machine lacks a counter."""
    problems = []
    for promise, kind in frozen.items():
        if promise not in found:
            problems.append(f"{promise} is gone")
        elif isinstance(kind, dict):
            problems += [f"{promise}: {problem}" for problem in broken(kind, found[promise])]
        elif found[promise] != kind and None not in (kind, found[promise]):
            problems.append(f"{promise} was {kind}, and is {found[promise]}")
    return problems


def add(frozen, found):
    for promise, kind in found.items():
        if isinstance(kind, dict):
            add(frozen.setdefault(promise, {}), kind)
        else:
            frozen.setdefault(promise, kind)


def freeze():
    frozen = json.loads(FROZEN.read_text())
    for topic, observe in TOPICS.items():
        with tempfile.TemporaryDirectory() as folder:
            add(frozen, {topic: observe(Trainmark(Path(folder)))})
    FROZEN.write_text(json.dumps(frozen, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    freeze()
