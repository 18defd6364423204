import fcntl
import os
import subprocess
from pathlib import Path
from unittest import mock

import pytest

pytest.register_assert_rewrite("running", "parity", "gpu_doubles")

from gpu_doubles import OnDoubles  # noqa: E402
from running import ENVIRONMENT, FASHION_MNIST, Trainmark  # noqa: E402

# OpenMP's idle threads spin by default, on cores that other workers need.
NO_SPINNING = {"OMP_WAIT_POLICY": "passive"}
IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
if IS_WORKER:
    os.environ |= NO_SPINNING  # for PyTorch, which reads it on import


def is_alone(item):
    return item.get_closest_marker("alone") is not None


def is_for_plain_builds(item):
    return any("sanitizers" in mark.kwargs["reason"] for mark in item.iter_markers("skipif"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # Their time goes into the doubles, which are the same in both builds.
        if "gpu" in item.fixturenames and not is_for_plain_builds(item):
            item.add_marker("once")
    # Together, so that the other workers are drained only once.
    items.sort(key=is_alone)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    """Among several workers, a test marked `alone` runs with no other test beside it."""
    if not IS_WORKER:
        yield
        return
    common = Path(item.config.option.basetemp).parent
    with (common / "queue").open("a+") as queue, (common / "machine").open("a+") as machine:
        # Without a queue, shared locks could overlap for as long as there are tests.
        fcntl.flock(queue, fcntl.LOCK_EX)
        fcntl.flock(machine, fcntl.LOCK_EX if is_alone(item) else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        with mock.patch.dict(ENVIRONMENT, {} if is_alone(item) else NO_SPINNING):
            yield


@pytest.fixture
def trainmark(tmp_path):
    return Trainmark(tmp_path)


@pytest.fixture
def gpu(tmp_path):
    return OnDoubles(tmp_path)


@pytest.fixture
def fashion_mnist():
    if not FASHION_MNIST.is_dir():
        pytest.skip("the package dataset-fashion-mnist is not installed")
    return FASHION_MNIST


@pytest.fixture
def shared_data():
    """Real samples that may not be redistributed. CONTRIBUTING.md says what they are."""
    if "TRAINMARK_TEST_DATA" not in os.environ:
        pytest.skip("TRAINMARK_TEST_DATA is not set")
    return Path(os.environ["TRAINMARK_TEST_DATA"])


@pytest.fixture(scope="session")
def namespaces():
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("making network namespaces needs root")
