"""What trainmark does about an adapter, with scripts in place of Python and of a framework."""

import html
import signal
import sys

import pytest

from processes import wait_for, working_in
from running import value
from stored import store, training

CASE = ("train", "convnet", "--image-size=8", "--batch=2", "--framework=pytorch")
IMPOSTOR = """#!{python}
import json, os, subprocess, sys, time
for line in open(3):
    request = json.loads(line)
    steps = len(request.get("rates", []))
    time.sleep(0.01 * steps)
    reply = {{"seconds": [0.01] * steps, "losses": request.get("rates"), "waits": [0] * steps}}
    reply |= {{"parameters": 7, "forward_flops": 4e3, "flops": 12e3, "host_memory": 1000}}
    reply["framework"] = {{"check": {check}}}
    if request["do"] == "{when}":
        {misdeed}
    os.write(3, json.dumps(reply).encode() + b"\\n")
"""


@pytest.fixture
def impostor(trainmark, tmp_path):
    """Gives the flag for an interpreter that speaks the protocol, and misbehaves at one request."""
    (tmp_path / "m.py").write_text("")
    (tmp_path / "tmp").mkdir()
    trainmark.env = {"TMPDIR": str(tmp_path / "tmp")}

    def make(when="", misdeed="pass", check=None):
        text = IMPOSTOR.format(python=sys.executable, when=when, misdeed=misdeed, check=check or {})
        (tmp_path / "impostor").write_text(text)
        (tmp_path / "impostor").chmod(0o755)
        return "--python=./impostor"

    yield make
    wait_for(lambda: not working_in(tmp_path), 5)


OWN = ("train", "m.py:build", "--framework=pytorch", "--batch=4")


def test_the_record_has_the_adapters_own_times_whatever_it_prints(trainmark, impostor, tmp_path):
    python = impostor("run", """os.write(1, b'{"status": 0}\\n\\0\\xff' * 20000)""")
    record = trainmark.record(*OWN, python, "--steps=30", "--schedule=linear", "--lr=3")
    assert record["series"]["step_seconds"] == [0.01] * 28
    assert value(record, "throughput") == pytest.approx(400)
    assert value(record, "flop_rate") == pytest.approx(12e5)
    assert value(record, "forward_flops") == 1000
    assert record["series"]["loss"] == pytest.approx([3 - step / 10 for step in range(30)])
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize(
    ("when", "misdeed", "saying"),
    [
        ("start", "sys.exit('my last words')", "exited with code 1 while loading"),
        ("run", "subprocess.Popen(['sleep', '99'], pass_fds=[3]); os.abort()", "signal 6"),
        ("build", "time.sleep(99)", "did nothing for 500 ms while building"),
        ("run", "while steps > 1: pass", "gave no answer"),
        ("run", "os.write(3, b'hello\\n')", "garbled"),
        ("run", "reply = {'failure': 'memory'}", "garbled"),
        ("run", "reply['seconds'] = [0] * steps", "cannot be true"),
        ("run", "reply['seconds'] = [9] * steps", "cannot be true"),
        ("run", "reply['losses'] = [None] * steps", "not finite at step 1"),
    ],
)
def test_a_faulty_adapter_fails_its_case_alone(trainmark, impostor, when, misdeed, saying):
    words = (*OWN, impostor(when, misdeed), "--steps=4", "--stall-timeout=0.5")
    record = trainmark.record(*words, code=1)
    assert saying in record["message"]
    assert ("my last words" in record.get("traceback", [])) == ("last words" in misdeed)


def test_the_adapter_and_its_children_end_with_trainmark(trainmark, impostor, tmp_path):
    python = impostor("run", "subprocess.run('touch here; sleep 99', shell=True)")
    process = trainmark.start(*OWN, python)
    wait_for((tmp_path / "here").exists)
    process.kill()
    assert trainmark.finish(process).code == -signal.SIGKILL


def test_a_framework_that_computes_something_else_is_not_timed(trainmark, impostor):
    first = trainmark.record(*CASE, impostor(), code=1)
    native = first["framework"]["check"]["native"]
    for key, factor, saying in (("loss", 1.01, "its loss"), ("gradient_norm", 1.1, "norm")):
        python = impostor(check=native | {key: factor * native[key]})
        assert saying in trainmark.record(*CASE, python, code=1)["message"]
    assert trainmark.record(*CASE, impostor(check=native), "--steps=3")["status"] == "ok"
    python = impostor(check={"output_distance": 0.01})
    assert "outputs differ" in trainmark.record("infer", *CASE[1:], python, code=1)["message"]


def test_what_is_not_installed_is_unsupported(trainmark, tmp_path):
    (tmp_path / "bare").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    (tmp_path / "bare").chmod(0o755)
    words = ("train", "bert-base", "--size=tiny", "--steps=1", "--framework=native,pytorch,jax")
    native, pytorch, jax = trainmark.records(*words, "--python=jax=./bare,nowhere")
    assert native["status"] == "ok" and not any("python" in each for each in native["warnings"])
    assert pytorch["status"] == jax["status"] == "unsupported"
    assert "cannot run nowhere" in pytorch["message"] and "pip install torch" in pytorch["message"]
    assert "./bare -m pip install jax keras" in jax["message"]


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ("--save=w", "--save"),
        ("--framework=jax", "has no convnet"),
        ("--ranks=2 --overlap=no", "--overlap"),
        ("--precision=fp16", "fp32 or bf16"),
    ],
)
def test_limits_are_named_before_python_starts(trainmark, flags, saying):
    assert saying in trainmark.record(*CASE, *flags.split(), "--python=nowhere", code=3)["message"]


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ("m.py:build", "needs --framework pytorch"),
        ("m.py --framework=pytorch", "names no function"),
        ("lost.py:build --framework=pytorch", "lost.py"),
        ("m.py:build --framework=pytorch --data=cifar10", "--data"),
        ("convnet --framework=pytorch --python=torch=x", "torch=x"),
    ],
)
def test_bad_usage(trainmark, tmp_path, words, saying):
    (tmp_path / "m.py").write_text("")
    trainmark.refuses("train", *words.split(), saying=saying)


def test_the_report_ranks_like_work_against_one_ceiling(trainmark, tmp_path):
    def run(rate, memory, ceiling, **config):
        record = training(rate, **config)
        figures = {"flop_rate": rate, "ceiling_flop_rate": ceiling, "peak_memory": memory * 2**30}
        record["metrics"] |= {name: {"value": v, "unit": "1"} for name, v in figures.items()}
        return record

    records = [run(20, 1, 50, framework="jax"), run(40, 3, 80, framework="native")]
    records += [run(30, 2, 100, framework="pytorch", untuned=True)]
    records += [run(99, 1, 100, framework="tensorflow", batch=999)]
    text = trainmark("report", store(tmp_path / "r", records)).stdout
    assert "native is the fastest" in text and "Least memory: jax" in text
    assert "pytorch, untuned reaches 75%; jax 50%." in text
    page = html.unescape((tmp_path / "r" / "report.html").read_text())
    row = page[page.index("<td>jax</td>") :].partition("</tr>")[0]
    assert ">20%<" in row and ">1.00 GiB<" in row
