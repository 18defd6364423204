import pytest

pytest.register_assert_rewrite("running", "parity")

from running import FASHION_MNIST, Trainmark  # noqa: E402


@pytest.fixture
def trainmark(tmp_path):
    return Trainmark(tmp_path)


@pytest.fixture
def fashion_mnist():
    if not FASHION_MNIST.is_dir():
        pytest.skip("the package dataset-fashion-mnist is not installed")
    return FASHION_MNIST
