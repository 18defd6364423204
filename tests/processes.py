"""Finding and waiting for the processes that a test has started."""

import time
from pathlib import Path


def wait_for(condition, seconds=60):
    start = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - start
        assert waited < seconds, f"waited {seconds} s in vain"
        # Looking through /proc takes time from what is waited for.
        time.sleep(min(0.01 + waited / 20, 0.1))
    return result


def proc_file(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return ""


def is_gone(pid):
    return not proc_file(pid, "cmdline")


def worker_with(parent, flag):
    """Waits for the worker of the case that has this flag."""

    def find():
        for child in proc_file(parent.pid, f"task/{parent.pid}/children").split():
            if flag in proc_file(child, "cmdline").split("\0"):
                return int(child)

    return wait_for(find)


def working_in(folder):
    """Each test has a folder of its own, so these are the test's, however they were launched."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink() == folder:
                found.append(int(process.name))
        except OSError:
            continue
    return found


def training_rank(folder, rank, ticks=150):
    """Waits until that rank of a small model has used the CPU for long enough to be training."""

    def find():
        for pid in working_in(folder):
            variables = proc_file(pid, "environ").split("\0")
            names = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
            if proc_file(pid, "comm") == "trainmark\n" and any(
                f"{name}={rank}" in variables for name in names
            ):
                user_ticks = int(proc_file(pid, "stat").split()[13])
                return user_ticks > ticks and pid

    return wait_for(find)
