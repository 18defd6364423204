import os
import subprocess
from pathlib import Path

import pytest

pytest.register_assert_rewrite("running", "parity", "gpu_doubles")

from gpu_doubles import OnDoubles  # noqa: E402
from running import FASHION_MNIST, Trainmark  # noqa: E402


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
    """Real samples that may not be redistributed. docs/architecture.md says what they are."""
    if "TRAINMARK_TEST_DATA" not in os.environ:
        pytest.skip("TRAINMARK_TEST_DATA is not set")
    return Path(os.environ["TRAINMARK_TEST_DATA"])


@pytest.fixture(scope="session")
def namespaces():
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("making network namespaces needs root")
