"""Loads TensorFlow or JAX for Keras. Both take their threads and GPU only before they start."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from briefing import Job


def first_cpus(count: int) -> list[int]:
    """One of each core, before any core's second."""

    def place_in_core(cpu: int) -> int:
        with suppress(OSError):
            siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
            return int(re.split("[,-]", siblings.read_text())[0].strip() != str(cpu))
        return 0

    return sorted(sorted(os.sched_getaffinity(0)), key=place_in_core)[:count]


def load_driver(job: Job) -> Any:
    os.environ["KERAS_BACKEND"] = job.config["framework"]
    if job.gpu is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = (
            visible.split(",")[job.gpu] if visible else str(job.gpu)
        )
    else:
        # No setting holds either to a number of threads, since operators run side by side.
        os.sched_setaffinity(0, first_cpus(job.config["threads"]))
    if job.config["framework"] == "tensorflow":
        if job.is_tuned:
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        from keras_on_tensorflow import TensorFlowDriver

        return TensorFlowDriver(job)
    if job.gpu is None:
        os.environ["JAX_PLATFORMS"] = "cpu"
    from keras_on_jax import JaxDriver

    return JaxDriver(job)
