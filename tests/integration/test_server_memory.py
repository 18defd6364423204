"""The one limit of `serve` that takes a gigabyte to reach."""

import select
from contextlib import ExitStack, suppress

import pytest

from servers import opened, serving


@pytest.mark.full
def test_unfinished_requests_may_hold_a_gibibyte_together(trainmark):
    part = b"x" * 10**7
    with (
        serving(trainmark, "convnet", "--threads=1", "--max-batch=512") as server,
        ExitStack() as stack,
    ):
        clients = [stack.enter_context(opened(server, len(part) + 1)) for _ in range(108)]
        for client in clients:
            with suppress(ConnectionError):
                client.sendall(part)
        assert select.select(clients[100:], [], [], 20)[0]
        for client in clients[:100]:
            client.sendall(b" ")
            assert client.recv(100).startswith(b"HTTP/1.1 400")
