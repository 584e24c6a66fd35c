"""Makes torch.onnx.export write an operator as the node that Ferrule and ONNX Runtime run."""

from __future__ import annotations

import functools
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ferrule._torch_operator import TorchOperator

_FIRST_OPSET = 18


def _version(op: TorchOperator) -> int | None:
    return int(op.schema.version) if op.schema.version.isdecimal() else None


def _translate(op: TorchOperator, /, *given: Any, **keywords: Any) -> Any:
    from onnxscript import ir
    from torch.onnx._internal.exporter import _core

    tracer = _core.current_tracer
    inputs = list(given)
    while inputs and inputs[-1] is None:
        inputs.pop()
    for index, value in enumerate(inputs):
        if isinstance(value, int | float):
            is_int = op.inputs[index][2] == "int"
            inputs[index] = tracer.opset.Constant(**{"value_int": value} if is_int else {"value_float": float(value)})

    if op.full_name == "ferrule::BatchedNms":
        from ferrule._torch_onnx_nms import batched_nms_nodes

        threshold = inputs[3] if len(inputs) > 3 else tracer.opset.Constant(value_float=0.0)
        tracer.nodes.extend(batched_nms_nodes([*inputs[:3], threshold]))
        return tracer.nodes[-1].outputs[0]

    kinds = {name: kind for name, _, kind, _ in op.schema.fields}
    fields = op.fields(keywords)
    attributes = [ir.Attr(name, ir.AttributeType[kinds[name].upper()], value) for name, value in fields.items()]
    # ONNX Runtime hides a domain's opset from its operators, and a version need not be a number.
    if op.schema.version != "1" and (op.schema.domain or _version(op) is None):
        attributes.append(ir.AttrString("plugin_version", op.schema.version))
    version = (_version(op) or 1) if op.schema.domain else None
    node = ir.Node(
        op.schema.domain, op.schema.name, inputs, attributes, num_outputs=op.schema.output_count, version=version
    )
    tracer.nodes.append(node)
    return node.outputs[0] if len(node.outputs) == 1 else node.outputs


def register(op: TorchOperator) -> None:
    """Without onnxscript PyTorch cannot export."""
    if importlib.util.find_spec("onnxscript") is None:
        return
    from torch.onnx._internal.exporter._torchlib._torchlib_registry import onnx_impl

    opset = max(_version(op) or 1, _FIRST_OPSET) if not op.schema.domain else _FIRST_OPSET
    onnx_impl(tuple(op.overloads), no_compile=True, opset_introduced=opset)(functools.partial(_translate, op))
