"""NVIDIA's own client and Prometheus' own parser, against `serve`."""

import numpy as np
import pytest
import torch
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families
from safetensors.torch import load_file, save_file
from tritonclient.utils import InferenceServerException

from parity import twin_with_odd_weights
from servers import serving


def tensors(array, is_binary):
    tensor = triton.InferInput("input", array.shape, "FP32")
    tensor.set_data_from_numpy(array, binary_data=is_binary)
    return {
        "inputs": [tensor],
        "outputs": [triton.InferRequestedOutput("output", binary_data=is_binary)],
    }


@pytest.mark.parametrize("model", ["resnet20", pytest.param("resnet50", marks=pytest.mark.full)])
def test_tritonclient_gets_the_logits_that_infer_writes(trainmark, tmp_path, model):
    images = torch.randn(7, 3, 40, 40, generator=torch.manual_seed(0))
    save_file(twin_with_odd_weights(model, 11).state_dict(), tmp_path / "w")
    save_file({"input": images, "target": torch.arange(7)}, tmp_path / "d")
    trainmark.record(
        "infer", model, "--weights=w", "--data=d", "--outputs=o", "--steps=1", "--tune=0"
    )
    expected, images = load_file(tmp_path / "o")["output"].numpy(), images.numpy()

    def assert_same(results):
        found = np.concatenate([result.as_numpy("output") for result in results])
        # Another batch size sums in another order.
        assert np.linalg.norm(found - expected) <= 1e-5 * np.linalg.norm(expected)

    words = ("--weights=w", "--image-size=40", "--max-batch=7", "--max-wait=50ms")
    with (
        serving(trainmark, model, *words) as server,
        triton.InferenceServerClient(f"127.0.0.1:{server.port}", concurrency=7) as client,
    ):
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready(model)
        assert not client.is_model_ready("other")
        assert client.get_model_metadata(model)["outputs"][0]["shape"] == [-1, 11]
        for is_binary in (True, False):
            assert_same([client.infer(model, **tensors(images, is_binary))])
            assert_same(client.infer(model, **tensors(image[None], is_binary)) for image in images)
        assert_same([client.infer(model, tensors(images, True)["inputs"], model_version="1")])
        before = server.metrics()["batches_total{}"]
        sent = [client.async_infer(model, **tensors(image[None], True)) for image in images]
        assert_same(request.get_result() for request in sent)
        assert server.metrics()["batches_total{}"] - before < 7
        with pytest.raises(InferenceServerException, match="must be"):
            client.infer(model, **tensors(images[:, :, :9], True))
        assert client.get_inference_statistics(model)["model_stats"][0]["inference_count"] == 42
        families = text_string_to_metric_families(server.ask("GET", "/metrics")[1].decode())
        samples = {sample.name: sample.value for family in families for sample in family.samples}
        assert samples["trainmark_request_seconds_count"] == 24
