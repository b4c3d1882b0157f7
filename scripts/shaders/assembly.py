"""Finds the inner loop in a GPU compiler's listing."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Line:
    label: str | None = None
    target: str | None = None
    falls_through: bool = True
    operations: tuple[str, ...] = ()
    """The mnemonic of each instruction that it issues."""


@dataclass(frozen=True)
class Syntax:
    read: Callable[[str], Iterator[Line]]
    multiply_add: str
    """Matches the float ones, dot products and matrix instructions. Integer ones mostly compute addresses."""


class Count(NamedTuple):
    multiply_adds: int
    instructions: int
    is_loop: bool
    """Otherwise the shader has none, and all of it is counted."""


def section(listing: str, title: str) -> list[str]:
    return listing.split(f"== {title}\n")[1].splitlines()


def read_amd(listing: str) -> Iterator[Line]:
    for text in section(listing, "Assembly"):
        if label := re.match(r"(BB\d+):", text):
            yield Line(label[1])
        elif names := re.findall(r"(?:^\t|:: )(\w+)", text):
            target = re.search(r"BB\d+", text)
            yield Line(None, target[0] if target else None, names[0] not in ("s_branch", "s_endpgm"), tuple(names))


def read_nvidia(listing: str) -> Iterator[Line]:
    for text in section(listing, "NAK assembly"):
        if label := re.match(r"block\S* \d+ (L\d+)", text):
            yield Line(label[1])
        elif name := re.match(r"(?:@\S+)? *(?:[^=/]*= )?([a-z]\w*).*//", text):
            target, is_final = re.search(r"bra .*(L\d+)", text), re.match(r" *(bra pT|exit)", text)
            yield Line(None, target[1] if target else None, not is_final, (name[1],))


def read_adreno(listing: str) -> Iterator[Line]:
    for text in section(listing, "IR3 Assembly"):
        if label := re.match(r"(l\d+):", text):
            yield Line(label[1])
        elif name := re.match(r"(?:\(\w+\) ?)*([a-z][\w.]*)", text):
            target, repeats = re.search(r"#(l\d+)", text), re.search(r"\(rpt(\d)\)", text)
            operations = (name[1],) * (1 + int(repeats[1]) if repeats else 1)
            yield Line(None, target[1] if target else None, name[1] not in ("jump", "end"), operations)


def read_apple(listing: str) -> Iterator[Line]:
    for address, name, operands in re.findall(r"^ *([0-9a-f]+): [0-9a-f]+ +(\w+)(.*)", listing, re.MULTILINE):
        here = int(address, 16)
        yield Line(str(here), str(here + int(operands)) if name.startswith("jmp_") else None, operations=(name,))
        # The preamble follows, with addresses of its own.
        if name == "stop":
            return


AMD = Syntax(read_amd, r"v_(dual_|pk_)?((fma|mac|mad)\w*_(f16|f32|f64)|dot|wmma)")
NVIDIA = Syntax(read_nvidia, r"[fhd]fma|idp|[hi]mma")
ADRENO = Syntax(read_adreno, r"mad\.f|dp[24]acc")
APPLE = Syntax(read_apple, r"[fh]fma")


def regions(lines: list[Line]) -> tuple[set[int], list[set[int]]]:
    """The positions that are reached, and those in each natural loop.

    Compilers reorder blocks, so a jump backwards need not close a loop.
    """
    position = {line.label: at for at, line in enumerate(lines)}
    predecessors, latches = defaultdict(list), defaultdict(list)

    def successors(at: int) -> Iterator[int]:
        if lines[at].falls_through and at + 1 < len(lines):
            yield at + 1
        if lines[at].target:
            yield position[lines[at].target]

    path, seen = {0: successors(0)}, {0}
    while path:
        at = next(reversed(path))
        if (following := next(path[at], None)) is None:
            del path[at]
            continue
        predecessors[following].append(at)
        if following in path:
            latches[following].append(at)
        elif following not in seen:
            seen.add(following)
            path[following] = successors(following)

    def body(header: int, pending: list[int]) -> set[int]:
        found = {header}
        while pending:
            if (at := pending.pop()) not in found:
                found.add(at)
                pending += predecessors[at]
        return found

    return seen, [body(header, ends) for header, ends in latches.items()]


def inner_loop(syntax: Syntax, listing: str) -> Count:
    """The loop with the most multiply-adds, without the loops inside it."""
    lines = list(syntax.read(listing))
    whole, loops = regions(lines)

    def count(body: set[int]) -> Count:
        own = body.difference(*(other for other in loops if other < body))
        names = [name for at in own for name in lines[at].operations]
        return Count(sum(bool(re.match(syntax.multiply_add, name)) for name in names), len(names), bool(loops))

    return max(map(count, loops or [whole]))
