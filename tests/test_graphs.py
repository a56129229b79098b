"""ONNX graphs: the int8 trunk's, traced pooling, and what other threads see meanwhile."""

import threading
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

from cbmzoo._helpers import graphs
from cbmzoo.data.inputs import Images
from cbmzoo.nn.pooling import around_centre, averaged, pool
from cbmzoo_plugins.backbones import arithmetic
from limits import two_threads
from test_arithmetic import built

SHAPES = [((57, 31), (8, 5)), ((5, 9), (14, 14)), ((28, 28), (7, 7))]


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@two_threads()
def test_int8_starts_on_two_threads_with_an_empty_cache_and_no_exporter(
    pictures, monkeypatch, tmp_path
):
    monkeypatch.setenv("CBMZOO_CACHE", str(tmp_path))
    monkeypatch.delattr(torch.onnx, "export")
    inputs, encoder = Images.plain(pictures[:4]), built("int8")
    together = encoder.encode(inputs)
    with torch.no_grad():
        alone = encoder._reader(inputs, caches=False).features(inputs.views[3][0])
    torch.testing.assert_close(together.values[3, 0], alone)


@pytest.mark.parametrize("way", ["int8", "bfloat16"])
def test_a_trace_in_another_thread_changes_no_feature(way, monkeypatch):
    monkeypatch.setattr(arithmetic, "has_bfloat16", lambda _: True)
    backbone, images = built(way).backbone.requires_grad_(False), torch.randn(1, 3, 32, 32)
    expected, started, finished = backbone(images), threading.Event(), threading.Event()

    def waiting(values):
        started.set()
        finished.wait(60)
        return values + 1

    with ThreadPoolExecutor(1) as thread:
        trace = thread.submit(
            graphs.trace_to_onnx, Calling(waiting), {"x": torch.ones(1)}, ["y"], {}
        )
        try:
            assert started.wait(60)
            assert torch.equal(backbone(images), expected)
        finally:
            finished.set()
    assert trace.result()


@pytest.mark.parametrize("name", ["resnet18", "resnet26", "resnet50s"])
def test_the_int8_graph_computes_what_torchs_exporter_makes_of_it(name):
    backbone, images = built("int8", name).backbone, torch.randn(2, 3, 45, 38)
    engine, trunk = backbone.engines[0], backbone.trunks[0]
    traced = graphs.trace_to_onnx(engine.twin(trunk), {"x": images}, ["a", "b", "c"], {})
    expected = graphs.onnx_session(traced).run(None, {"x": images.numpy()})
    torch.testing.assert_close(engine(trunk, images), list(map(torch.tensor, expected)))


@two_threads()
def test_beside_a_gpu_the_int8_trunk_gets_all_cores():
    backbone = built("int8").backbone
    sessions = (
        backbone.engines[0].prepare(backbone.trunks[0], torch.device(device))
        for device in ("cpu", "cuda")
    )
    assert [session.get_session_options().intra_op_num_threads for session in sessions] == [1, 2]


@pytest.mark.parametrize(("size", "shape"), SHAPES)
def test_pooling_in_a_graph_is_adaptive_average_pooling(size, shape):
    values, pooling = torch.rand(1, *size), Calling(lambda values: averaged(values, shape))
    graph = graphs.trace_to_onnx(
        pooling, {"x": torch.rand(1, 6, 6)}, ["y"], {"x": {1: "H", 2: "W"}}
    )
    (found,) = graphs.onnx_session(graph).run(None, {"x": values.numpy()})
    torch.testing.assert_close(torch.tensor(found), functional.adaptive_avg_pool2d(values, shape))


@pytest.mark.parametrize(("size", "shape"), SHAPES)
def test_an_apple_gpu_pools_sizes_that_do_not_divide(size, shape, monkeypatch):
    values = torch.rand(2, 3, *size)
    expected = functional.adaptive_avg_pool2d(values, shape)
    monkeypatch.setattr(torch.Tensor, "is_mps", True, raising=False)
    monkeypatch.delattr(functional, "adaptive_avg_pool2d")
    torch.testing.assert_close(averaged(values, shape), expected)


def test_pooling_around_the_centre_is_traced_without_float64():
    pooling = Calling(lambda images: pool(images[..., ::2, ::2], around_centre(images, 0.1), 0)[0])
    graph = graphs.trace_to_onnx(pooling, {"x": torch.rand(1, 3, 8, 8)}, ["y"], {})
    values = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph)).graph.value_info
    types = {value.type.tensor_type.elem_type for value in values}
    assert (onnx.TensorProto.FLOAT in types, onnx.TensorProto.DOUBLE in types) == (True, False)
