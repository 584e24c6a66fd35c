"""Devices by URI, their physical identity, who can use them, and the ways between them.

These are the functions of the C++ namespace `ferrule::transport`. A native handle is an integer.
"""

import contextlib
import socket
from typing import Literal

from ferrule import _core
from ferrule._core import (
    NativeContext,
    NativeHandleType,
    PluginKind,
    PluginSupport,
    TransportInfo,
    bytes_copied,
    clear_native_context,
    create_native_context,
    declare_support_for_uri,
    get_absent_schemes,
    get_all_transports,
    get_available_schemes,
    get_backend_for_uri,
    get_interop_paths,
    get_plugin_description,
    get_plugin_support_for_uri,
    get_plugins_supporting_uri,
    get_transport_uris_for_device,
    get_transports_for_scheme,
    get_uri_scheme,
    identify_device,
    is_same_physical_device,
    is_valid_transport_uri,
    is_zero_copy_support,
    load_transport_plugin,
    set_native_context,
)
from ferrule._errors import InvalidArgumentError

__all__ = [
    "NativeContext",
    "NativeHandleType",
    "PluginKind",
    "PluginSupport",
    "TransportInfo",
    "bytes_copied",
    "clear_native_context",
    "create_native_context",
    "declare_support_for_uri",
    "get_absent_schemes",
    "get_all_transports",
    "get_available_schemes",
    "get_backend_for_uri",
    "get_interop_paths",
    "get_plugin_description",
    "get_plugin_support_for_uri",
    "get_plugins_supporting_uri",
    "get_transport_uris_for_device",
    "get_transports_for_scheme",
    "get_uri_scheme",
    "identify_device",
    "is_same_physical_device",
    "is_valid_transport_uri",
    "is_zero_copy_support",
    "load_transport_plugin",
    "receive",
    "send",
    "set_native_context",
    "survey",
]

# In the order of SurveyFormat in survey.hpp.
_FORMATS = ("table", "json", "dot")


def survey(
    format: Literal["table", "json", "dot"] = "table", scheme: str | None = None, *, measure: bool = False
) -> str:
    """The text that `ferrule transports` prints."""
    from ferrule import _builder

    if format not in _FORMATS:
        raise InvalidArgumentError(f"the format must be one of {_FORMATS}, not {format!r}")
    return _builder.survey(_FORMATS.index(format), scheme or "", bool(measure))


def send(connection: socket.socket, tensor: _core.Tensor) -> None:
    """Hands a tensor on shm:// to the process at the other end of a Unix socket, without a copy."""
    _core.send_tensor(connection.fileno(), tensor)


def receive(connection: socket.socket) -> _core.Tensor:
    """Waits for a tensor, for as long as the socket's timeout. Raises FileError when the other process has gone."""
    with contextlib.suppress(ConnectionError):
        connection.recv(1, socket.MSG_PEEK)  # Waiting in Python lets a timeout or Ctrl-C end it.
    return _core.receive_tensor(connection.fileno())
