from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ferrule._arguments import Field
from ferrule._core import RuntimeOptions

Formula: TypeAlias = tuple[int, int, int, int, int]

class Schema:
    domain: str
    name: str
    version: str
    library: str
    identity: int
    # The name, whether it is optional, and "int" or "float" for a host scalar.
    inputs: list[tuple[str, bool, str]]
    # The name, whether it is required, the type and the default.
    fields: list[tuple[str, bool, str, Field]]
    output_count: int
    # From each input's type code and rank: the formulas, each output's type code and dimensions, and the requirements.
    def declare(
        self, fields: Mapping[str, Field], inputs: Sequence[tuple[int, int] | None], /
    ) -> tuple[list[Formula], list[tuple[int, list[int]]], list[tuple[int, str]]]: ...

def schemas(options: RuntimeOptions, /) -> list[Schema]: ...
def implement(namespace: str, name: str, schema: Schema, takes_numbers: bool, /) -> None: ...
def refuse_gradients(namespace: str, name: str, /) -> bool: ...
