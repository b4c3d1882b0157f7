"""A model that takes whatever an interpreter would, by compiling again where one folder cannot serve every call."""

import re
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from ._arrays import convert
from ._errors import Error, InputError, UnsupportedError
from ._model import Model, load_source
from ._source import Source

MOST_KEPT = 16
# How the compiler asks for a value or a shape.
NEEDS_INPUTS = re.compile(r"--bind|--shape")
# How a folder refuses a call that breaks one of its guesses about sizes.
ABOUT_SIZES = re.compile(r"--shape|must agree|^dimension ")


class Adaptive:
    """Nearly always this is one folder, with its sizes open.

    Where an input's value decides a rank or an axis there is one for each value, and where a size must be fixed, one
    for each shape.
    """

    def __init__(self, source: Source, threads: int | None, options: Mapping[str, Any], types: Mapping[str, str]):
        """`types` has that of each input, as a manifest names it."""
        self.source, self.threads, self.options, self.types = source, threads, options, types
        self.bound: tuple[str, ...] = ()
        self.fixes_shapes = False
        self.special: dict[Any, Model] = {}
        self.general: Model | None = None
        try:
            self.general = load_source(source, threads, options)
        except UnsupportedError as refusal:
            if not (NEEDS_INPUTS.search(str(refusal)) and self.learn(refusal)):
                raise

    def learn(self, refusal: UnsupportedError) -> bool:
        """Whether there is more to fix."""
        if refusal.unbound_input is not None and refusal.unbound_input not in self.bound:
            self.bound += (refusal.unbound_input,)
        elif not self.fixes_shapes:
            self.fixes_shapes = True
        else:
            return False
        return True

    def run(self, feeds: dict[str, Any]) -> list[NDArray[Any]]:
        try:
            if self.general:
                return self.general._engine.run((), feeds)
            while True:
                try:
                    return self.run_special(feeds, self.fixes_shapes)
                except UnsupportedError as refusal:
                    if not self.learn(refusal):
                        raise
        except InputError as refusal:
            if self.fixes_shapes or not ABOUT_SIZES.search(str(refusal)):
                raise
            try:
                return self.run_special(feeds, True)
            except Error:
                raise refusal from None

    def run_special(self, feeds: dict[str, Any], fixes_shapes: bool) -> list[NDArray[Any]]:
        if feeds.keys() != self.types.keys():
            raise InputError(f"the model takes the inputs {list(self.types)}, but got {list(feeds)}")
        arrays = {name: convert(feeds[name], own, name) for name, own in self.types.items()}
        bind = {name: arrays[name] for name in self.bound}
        shape = {name: array.shape for name, array in arrays.items() if fixes_shapes or name in bind}
        key = (tuple(shape.items()), tuple(array.tobytes() for array in bind.values()))
        model = self.special.pop(key, None)
        model = model or load_source(self.source, self.threads, {**self.options, "bind": bind, "shape": shape})
        self.special = dict([*self.special.items(), (key, model)][-MOST_KEPT:])
        return model._engine.run((), {name: array for name, array in arrays.items() if name not in bind})
