"""From a torch module to an ONNX graph, and from that to a running session."""

import threading
import warnings
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import torch
from torch import Tensor, nn

OPSET = 18
_ONE_TRACE_AT_A_TIME, _THIS_THREAD = threading.Lock(), threading.local()


def is_tracing() -> bool:
    """Whether this thread is in `traced`. `is_in_onnx_export` is true in all other threads too."""
    return getattr(_THIS_THREAD, "is_tracing", False)


def trace_to_onnx(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    free_axes: Mapping[str, Mapping[int, str]],
) -> bytes:
    """Traces `module` on example `inputs`. The graph accepts any size along the `free_axes`."""
    # The tracer takes under a second, where torch.export would take longer than most commands do.
    with _ONE_TRACE_AT_A_TIME, warnings.catch_warnings(action="ignore"), torch.no_grad():
        register = torch.onnx.register_custom_op_symbolic  # type: ignore[attr-defined]
        register("aten::index_add", _index_add, OPSET)
        register("aten::scatter_reduce", _scatter_reduce, OPSET)
        _THIS_THREAD.is_tracing = True
        try:
            torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                content := BytesIO(),  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=outputs,
                dynamic_axes=free_axes,
                opset_version=OPSET,
                dynamo=False,
            )
        finally:
            _THIS_THREAD.is_tracing = False
    return content.getvalue()


def _index_add(graph: Any, totals: Any, axis: Any, index: Any, values: Any, *_: Any) -> Any:
    """Translates `index_add`. The exporter's own translation is wrong where an index repeats."""
    axis, shape = int(axis.node().t("value")), graph.op("Shape", values)
    ones = graph.op("ConstantOfShape", graph.op("Shape", shape), value_t=torch.tensor([1]))
    place, free = (graph.op("Constant", value_t=torch.tensor([n])) for n in (axis, -1))
    along = graph.op("Reshape", index, graph.op("ScatterElements", ones, place, free))
    places = graph.op("Expand", along, shape)
    return graph.op("ScatterElements", totals, places, values, axis_i=axis, reduction_s="add")


def _scatter_reduce(
    graph: Any, into: Any, axis: Any, index: Any, values: Any, how: Any, _: Any
) -> Any:
    """Translates `scatter_reduce`. The exporter's own translation loses an axis of a constant."""
    reduction = {"amax": "max", "amin": "min", "sum": "add", "prod": "mul"}[how.node().s("value")]
    axis = int(axis.node().t("value"))
    return graph.op("ScatterElements", into, index, values, axis_i=axis, reduction_s=reduction)


def onnx_session(graph: bytes, threads: int = 1) -> Any:
    """Opens a graph on the CPU. Any number of threads may run it at once."""
    # Imported late, so that `cbmzoo/__init__.py` has already switched its telemetry off.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Images differ in size, so a memory plan made for one is of no use for the next.
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
