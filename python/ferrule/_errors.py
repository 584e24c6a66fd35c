"""The exceptions that Ferrule raises."""


class Error(Exception):
    """Every failure of Ferrule's."""

    __module__ = "ferrule"

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "ferrule"


class InvalidArgumentError(Error, ValueError):
    """A wrong name, type, shape, field or option."""


class NotFoundError(Error, LookupError):
    """A missing plugin or tactic."""


class InvalidModelError(Error):
    """A file that is no ONNX model, or a model that cannot be built."""


class InvalidEngineError(Error):
    """A file that is no engine, or a damaged one."""


class CodeNotAllowedError(Error):
    """An engine that needs its own code, loaded without `allow_code`."""


class PluginError(Error):
    """A library that is no plugin or clashes with another, or a plugin that failed."""


class CompilationError(Error):
    """A kernel that does not compile."""


class DeviceError(Error):
    """A missing device, a driver's failure, or a launch past a device's limits."""


class FileError(Error, OSError):
    """A file that cannot be read or written."""


# In the order of ErrorCode in error.hpp.
_CLASSES = (
    InvalidArgumentError,
    NotFoundError,
    PluginError,
    InvalidModelError,
    InvalidEngineError,
    CodeNotAllowedError,
    PluginError,
    CompilationError,
    DeviceError,
    FileError,
)


def from_code(code: int, message: bytes) -> Error:
    return _CLASSES[code - 1](message.decode(errors="replace"))
