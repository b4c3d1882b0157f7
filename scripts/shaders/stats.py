"""Builds shaders with real drivers' compilers, without a GPU, and prints what they make of each."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from assembly import inner_loop
from drivers import GPUS, TOSAC, Compiler, Driver

ROW = "{:>6} {:>9} {:>6} {:>7} {:>9} {:>10} {:>13}  {}"
TITLES = ("Shader", "Registers", "Spills", "Scratch", "Occupancy", "Inner loop", "Multiply-adds", "Node")


@dataclass(frozen=True)
class Shader:
    number: int
    subgroup_size: int
    node: str


def runs_on(needs: dict[str, Any], device: dict[str, Any]) -> bool:
    return all(needs[limit] <= device[limit] for limit in ("threads", "shared_bytes")) and all(
        item in device[kind] for kind in ("features", "subgroup_sizes", "matrices") for item in needs[kind]
    )


def shaders_of(folder: Path, device: dict[str, Any]) -> list[Shader]:
    """Those of the first variant that the device can run."""
    plans = (json.loads(file.read_text()) for file in sorted(folder.glob("plan*.json")))
    if not (plan := next((own for own in plans if runs_on(own["needs"], device)), None)):
        sys.exit(f"error: {folder} has no Vulkan variant for {device['name']}: choose another with --on")
    found: dict[int, Shader] = {}
    for dispatch in (dispatch for segment in plan["segments"] for dispatch in segment):
        kernel = plan["kernels"][dispatch["kernel"]]
        found.setdefault(kernel["shader"], Shader(kernel["shader"], kernel.get("subgroup_size", 0), dispatch["origin"]))
    return list(found.values())


def print_row(compiler: Compiler, shader: Shader, listing: str) -> bool:
    """Returns whether the shader spills."""
    stated = {name: int(value) for name, value in re.findall(r"^([\w /]+): (\d+)$", listing, re.MULTILINE)}
    registers = round(stated[compiler.registers] * compiler.words_in_register)
    spills, scratch = stated[compiler.spills], stated[compiler.scratch_bytes] if compiler.scratch_bytes else None
    multiply_adds, instructions, is_loop = inner_loop(compiler.syntax, listing)
    loop = (
        instructions if is_loop else f"all {instructions}",
        f"{multiply_adds} ({multiply_adds / instructions:4.0%})",
    )
    memory = (spills, "-" if scratch is None else scratch)
    print(ROW.format(shader.number, registers, *memory, stated[compiler.occupancy], *loop, shader.node), flush=True)
    return bool(spills or scratch)


def examine(subject: Path, name: str, options: argparse.Namespace, scratch: Path) -> int:
    """Returns the number of shaders that spill."""
    driver = Driver(GPUS[name], scratch)
    device, folder = driver.description(), subject if subject.is_dir() else scratch / "compiled"
    if not subject.is_dir():
        (described := scratch / "gpu.json").write_text(json.dumps(device))
        command = [TOSAC, "compile", subject, "-o", folder, "--target=vulkan", f"--gpu={described}", *options.flags]
        subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)

    def build(shader: Shader) -> str:
        listing = driver.run(scratch / "pipeline", folder / f"shaders/kernel_{shader.number}.spv", shader.subgroup_size)
        if options.listings:
            options.listings.mkdir(parents=True, exist_ok=True)
            (options.listings / f"{subject.stem}.{name}.{shader.number}.txt").write_text(listing)
        return listing

    shaders, compiler = shaders_of(folder, device), driver.gpu.compiler
    print(f"\n{subject} on {driver.gpu.title}; occupancy is the driver's '{compiler.occupancy}'\n{ROW.format(*TITLES)}")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return sum(print_row(compiler, *pair) for pair in zip(shaders, pool.map(build, shaders), strict=True))


def main() -> None:
    usage = "%(prog)s MODEL|DIR... [OPTIONS] [-- OPTIONS OF tosac compile]"
    parser = argparse.ArgumentParser("scripts/shader-stats", usage, __doc__)
    parser.add_argument("subjects", nargs="+", type=Path, metavar="MODEL|DIR")
    parser.add_argument("--on", action="append", choices=GPUS, help="may be repeated [default: the first four]")
    parser.add_argument("--listings", type=Path, metavar="DIR", help="keep each shader's statistics and assembly")
    parser.add_argument("--deny-spills", action="store_true", help="fail if a shader spills or uses scratch memory")
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:end], argparse.Namespace(flags=sys.argv[end + 1 :]))
    with tempfile.TemporaryDirectory() as folder:
        scratch, names = Path(folder), options.on or list(GPUS)[:4]
        subprocess.run(
            ["cc", Path(__file__).with_name("pipeline.c"), "-o", scratch / "pipeline", "-lvulkan"], check=True
        )
        spilling = sum(examine(subject, name, options, scratch) for subject in options.subjects for name in names)
    if spilling and options.deny_spills:
        sys.exit(f"error: shaders that spill: {spilling}")


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{failure.stderr or ''}error: {failure}")
