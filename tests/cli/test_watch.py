"""`watch` on programs other than PyTorch: what it measures, and that the job is left as it was."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from processes import is_gone, proc_file, wait_for
from running import ENVIRONMENT, SANITIZED, parse_record, value

PYTHON = (sys.executable, "-c")
COUNTS_SIGNALS = """
import signal, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN, signal.SIGTERM])
print("ready", flush=True)
count = 0
while signal.sigwait([signal.SIGRTMIN, signal.SIGTERM]) == signal.SIGRTMIN:
    count += 1
    print(count, flush=True)
while signal.sigtimedwait([signal.SIGRTMIN], 0.3):
    count += 1
sys.exit(40 + count)
"""


def test_streams_flags_and_exit_code_pass_through(trainmark):
    script = 'cat; echo "$@" >&2; exit 7'
    words = ("watch", "--json", "--", "sh", "-c", script, "sh", "--help", "--", "--json")
    process = trainmark.start(*words, stdin=subprocess.PIPE)
    stdout, stderr = process.communicate("given\n")
    own, line = stderr.splitlines()
    assert (process.returncode, stdout, own) == (7, "given\n", "--help -- --json")
    assert parse_record(line)["exit_code"] == 7
    assert [record["config"]["job"] for record in trainmark.saved()] == [list(words[3:])]


def test_the_job_inherits_what_it_would_have(trainmark):
    command = ["sh", "-c", "exec grep -E '^(Sig(Blk|Ign)|Cpus_allowed:)' /proc/self/status"]
    options = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN), "text": True}
    alone = subprocess.check_output(command, **options)
    watched = trainmark(
        "watch", "--", *command, env={"OMP_PROC_BIND": "true"}, preexec_fn=options["preexec_fn"]
    )
    assert watched.stdout == alone
    listing = ("ls", "/proc/self/fd")
    assert trainmark("watch", "--", *listing).stdout == subprocess.check_output(listing, text=True)


def test_death_by_a_signal_is_mirrored(trainmark):
    outcome = trainmark("watch", "--", "sh", "-c", "kill -USR1 $$")
    assert outcome.code == -signal.SIGUSR1 and "ended by signal 10" in outcome.stderr


def test_each_signal_arrives_once(trainmark):
    """Real-time signals are queued, so one that came twice would be counted twice."""
    process = trainmark.start("watch", "--", *PYTHON, COUNTS_SIGNALS, start_new_session=True)
    assert process.stdout.readline() == "ready\n"
    for count, send in enumerate((os.kill, os.killpg, os.kill), start=1):
        send(process.pid, signal.SIGRTMIN)
        assert process.stdout.readline() == f"{count}\n"
    process.terminate()
    assert trainmark.finish(process).code == 43


def test_the_job_outlives_a_watcher_that_dies(trainmark):
    process = trainmark.start("watch", "--", "sh", "-c", "read x; exit 5", stdin=subprocess.PIPE)

    def watcher():
        children = proc_file(process.pid, f"task/{process.pid}/children").split()
        return next((int(pid) for pid in children if os.getsid(int(pid)) == int(pid)), None)

    os.kill(wait_for(watcher), signal.SIGKILL)
    assert "The job goes on" in process.stderr.readline()
    process.communicate("\n")
    assert process.returncode == 5


def test_duration_leaves_the_job_running(trainmark):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    batch = dict.fromkeys(("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"))
    assert not batch.keys() & ENVIRONMENT.keys()
    assert trainmark.start("watch", "--duration=0.2", "--", "sleep", "60", **quiet).wait(30) == 0
    (record,) = trainmark.saved()
    assert record["exit_code"] is None and not is_gone(record["process"])
    os.kill(record["process"], signal.SIGKILL)
    job = ("--duration=0.1", "--", "sh", "-c", "sleep 0.5; exit 4")
    assert trainmark("watch", "--stay", *job).code == 4
    assert trainmark("watch", *job, env={"SLURM_JOB_ID": "1"}).code == 4


def test_nobody_else_can_take_the_hooks_place(trainmark, tmp_path):
    (tmp_path / "temporary").mkdir()
    env, job = {"TMPDIR": str(tmp_path / "temporary")}, ("sh", "-c", "sleep 1; echo $PYTHONPATH")
    trainmark("watch", "--", "true", env=env)
    assert not any((tmp_path / "temporary").iterdir())
    first = trainmark("watch", "--duration=0.1", "--", *job, env=env).stdout.split(":")[0]
    shelter = Path(first).parent
    assert not any(shelter.iterdir()) and shelter.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(("steps", "host", "rate"), [(7, 1, 1), (7, -1, None), (0.5, 1, None)])
def test_only_sound_steps_count(trainmark, steps, host, rate):
    phases = ("loader", "copy", "forward", "backward", "optimizer", "communication")
    sums = dict.fromkeys(phases, 1) | {"host": host, "steps": steps, "rank": 0}
    job = ("sh", "-c", 'echo "$0" >"${PYTHONPATH%%:*}/1.steps"', json.dumps(sums))
    trainmark("watch", "--", *job)
    assert value(trainmark.saved()[0], "step_rate") == pytest.approx(rate)


def test_work_before_the_exec_is_not_the_jobs(trainmark):
    def spin():
        while time.process_time() < 0.5:
            pass

    trainmark("watch", "--", "sleep", "0.5", preexec_fn=spin)
    assert value(trainmark.saved()[0], "cpu_cores") < 0.3


def test_a_users_sitecustomize_still_runs(trainmark, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text("MARK = 'mine'")
    script = "import sys; print(sys.modules['sitecustomize'].MARK, sys.path)"
    env = {"PYTHONPATH": str(tmp_path / "own")}
    alone = subprocess.check_output([*PYTHON, script], env=ENVIRONMENT | env, text=True)
    assert trainmark("watch", "--", *PYTHON, script, env=env).stdout == alone


def test_what_cannot_be_watched_or_run(trainmark):
    outcome = trainmark("watch", "--", "echo", "ran", env={"TMPDIR": "/nowhere"})
    assert (outcome.code, outcome.stdout) == (0, "ran\n") and "/nowhere" in outcome.stderr
    outcome = trainmark("watch", "--", "no-such-program")
    assert outcome.code == 127 and "no-such-program" in outcome.stderr
    assert len(trainmark.saved()) == 1
    trainmark.refuses("watch", "python", "train.py", saying="two dashes")
    trainmark.refuses("watch", "--duration=soon", "--", "touch", "ran", saying="--duration")


@pytest.mark.alone
@pytest.mark.skipif(SANITIZED, reason="the sanitizers make each look so costly that few are taken")
def test_the_whole_tree_is_counted_once(trainmark, tmp_path):
    script = """
import os, time
shared = b"x" * (200 << 20)
for _ in range(2):
    if os.fork() == 0:
        while time.process_time() < 3:
            pass
        os._exit(0)
os.wait(), os.wait()
print(sum(os.times()[:4]))
"""
    used = float(trainmark("watch", "--label=<blink>", "--", *PYTHON, script).stdout)
    trainmark("watch", "--", "sleep", "0.6")
    busy, idle = sorted(trainmark.saved(), key=lambda record: -value(record, "cpu_cores"))
    assert value(busy, "cpu_cores") * value(busy, "duration") == pytest.approx(used, abs=0.15)
    assert 200 < value(busy, "peak_memory") / 2**20 < 260 and value(busy, "processes") == 3
    assert (busy["verdict"], idle["verdict"]) == ("compute", "host")
    assert "keeps" in trainmark("report").stdout
    assert "<blink>" not in (tmp_path / "trainmark-results" / "report.html").read_text()
