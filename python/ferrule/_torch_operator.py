"""One of Ferrule's operators in the terms of PyTorch's dispatcher."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ferrule import _hosts

if TYPE_CHECKING:
    from ferrule._arguments import Field

_FIELD_TYPES = {"int": "int", "float": "float", "string": "str", "ints": "int[]", "floats": "float[]"}
_NUMBER_TYPES = {"int": "SymInt", "float": "float"}


def _identifier(name: str, taken: Sequence[str] = ()) -> str:
    name = re.sub(r"\W|^(?=\d|$)", "_", name, flags=re.ASCII)
    return _identifier(name + "_", taken) if name in taken else name


class TorchOperator:
    """Its default overload takes tensors. If it has host scalars, the overload `numbers` takes them as numbers."""

    def __init__(self, schema: _hosts.Schema) -> None:
        self.schema = schema
        self.namespace = _identifier(schema.domain or "ferrule")
        self.name = _identifier(schema.name)
        self.full_name = f"{self.namespace}::{self.name}"
        self.path = f"torch.ops.{self.namespace}.{self.name}"
        self.inputs = schema.inputs
        self.keywords = {_identifier(field[0]): field for field in schema.fields}
        self.names = [self.name] + [self.name + ".numbers"] * any(scalar for _, _, scalar in self.inputs)
        self.overloads: list[Any] = []
        self.packet: Any = None
        self.library: Any = None
        self.backward: Callable[..., Any] | None = None
        self.has_python_kernel = False

    def is_defined(self) -> bool:
        return hasattr(getattr(torch.ops, self.namespace), self.name)

    def define(self) -> None:
        self.library = torch.library.Library(self.namespace, "FRAGMENT")
        for name in self.names:
            takes_numbers = name != self.name
            self.library.define(name + self._signature(takes_numbers), tags=[torch.Tag.pt2_compliant_tag])
            _hosts.implement(self.namespace, name, self.schema, takes_numbers)
        self.packet = getattr(getattr(torch.ops, self.namespace), self.name)
        self.overloads = [getattr(self.packet, name.partition(".")[2] or "default") for name in self.names]

    def all_inputs(self, given: Sequence[Any]) -> list[Any]:
        """The dispatcher leaves out the optional inputs at the end."""
        return [*given, *[None] * (len(self.inputs) - len(given))]

    def fields(self, keywords: Mapping[str, Any]) -> dict[str, Field]:
        """The fields that a call gives, under their own names and in their own types."""
        fields: dict[str, Any] = {}
        for keyword, value in keywords.items():
            name, _, kind, _ = self.keywords[keyword]
            convert: Any = str if kind == "string" else int if kind.startswith("int") else float
            if value is not None:
                fields[name] = [convert(item) for item in value] if kind.endswith("s") else convert(value)
        return fields

    def _signature(self, takes_numbers: bool) -> str:
        taken, parameters = list(self.keywords), []
        for index, (name, optional, scalar) in enumerate(self.inputs):
            kind = _NUMBER_TYPES[scalar] if scalar and takes_numbers else "Tensor"
            taken.append(_identifier(name, taken))
            default = "=None" * all(later for _, later, _ in self.inputs[index:])
            parameters.append(f"{kind}{'?' * optional} {taken[-1]}{default}")
        parameters += ["*"] * bool(self.keywords)
        for keyword, (_, required, kind, _) in self.keywords.items():
            parameters.append(_FIELD_TYPES[kind] + (f" {keyword}" if required else f"? {keyword}=None"))
        return f"({', '.join(parameters)}) -> ({', '.join(['Tensor'] * self.schema.output_count)})"
