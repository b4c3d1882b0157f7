"""ONNX Runtime's exceptions. Each is one of tosac's too."""

from .. import _errors


class Fail(_errors.Error):
    pass


class InvalidArgument(_errors.InputError):
    pass


class InvalidGraph(_errors.UnsupportedError):
    pass


class InvalidProtobuf(_errors.ModelFileError):
    pass


class NoSuchFile(_errors.Error, FileNotFoundError):
    pass


class NotImplementedOperation(_errors.UnsupportedError):
    pass


class RuntimeException(_errors.Error):
    pass


def translated(error: _errors.Error) -> _errors.Error:
    kinds = [InvalidArgument, InvalidProtobuf, NotImplementedOperation]
    own: _errors.Error = next((kind for kind in kinds if isinstance(error, kind.__bases__)), Fail)(str(error))
    own.nodes = error.nodes
    return own
