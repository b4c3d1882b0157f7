"""One exception for each kind of error."""

from collections.abc import Sequence


class Error(Exception):
    """The base of all that tosac raises."""

    nodes: tuple[str, ...] = ()
    """The model's nodes that it is about, the outermost first."""
    unbound_input: str | None = None
    """The input that `bind` must give a value, if that is the cause."""


class OptionError(Error, ValueError):
    """An option is malformed, or does not apply."""


class ModelFileError(Error):
    """The file is no model, or is damaged."""


class UnsupportedError(Error):
    """The model cannot be compiled with these options: it is invalid, past a limit, or uses what tosac lacks."""


class InputError(Error, ValueError):
    """A call's inputs do not fit the model. Another call may succeed."""


class FolderError(Error):
    """A compiled folder is damaged, or cannot be loaded by this version."""


class DeviceError(Error):
    """The processor or the GPU lacks what the model needs, or its driver refused."""


class DeviceLostError(DeviceError):
    """The GPU was lost, and the model must be loaded again."""


class ResourceError(Error, OSError):
    """The system refused a file, memory, a thread or a build."""


class InternalError(Error):
    """A bug in tosac."""


_BY_KIND: dict[str, type[Error]] = {
    "Usage": OptionError,
    "ModelFile": ModelFileError,
    "Unsupported": UnsupportedError,
    "Input": InputError,
    "Folder": FolderError,
    "Device": DeviceError,
    "DeviceLost": DeviceLostError,
    "System": ResourceError,
    "Internal": InternalError,
}


def of_kind(kind: str, message: str, nodes: Sequence[str] = (), unbound_input: str | None = None) -> Error:
    error = _BY_KIND.get(kind, Error)(message)
    error.nodes, error.unbound_input = tuple(nodes), unbound_input
    return error
