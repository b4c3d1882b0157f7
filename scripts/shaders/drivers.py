"""Mesa's drivers for real GPUs, made to run without one. They build pipelines, and execute nothing."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import assembly

TOSAC = os.environ["TOSAC"]
SETUP = Path(__file__).parent.parent / "setup.sh"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tosac-mesa")
PACKAGES = {"bookworm": ["mesa-vulkan-drivers"], "unstable": ["mesa-vulkan-drivers", "mesa-drm-shim"]}


@dataclass(frozen=True)
class Compiler:
    """With the names of its statistics."""

    library: str
    syntax: assembly.Syntax
    registers: str
    words_in_register: float
    spills: str
    occupancy: str
    scratch_bytes: str | None


RADV = Compiler("radeon", assembly.AMD, "VGPRs", 1, "Spilled VGPRs", "Subgroups per SIMD", "Scratch size")
NVK = Compiler("nouveau", assembly.NVIDIA, "Number of GPRs", 1, "Spills to memory", "Max warps/SM", "SLM size")
TURNIP = Compiler("freedreno", assembly.ADRENO, "Registers used", 4, "STP Count", "Max Waves Per Core", None)
HONEYKRISP = Compiler("asahi", assembly.APPLE, "GPRs", 0.5, "Spills", "Threads", "Scratch")


@dataclass(frozen=True)
class Gpu:
    title: str
    compiler: Compiler
    variables: dict[str, str]
    shim: str | None
    """Stands in for the kernel's driver."""
    suite: str = "unstable"
    corrections: dict[str, Any] = field(default_factory=dict)
    """Where the description that this driver gives differs from the real GPU's."""


GPUS = {
    "amd": Gpu("AMD RDNA 3", RADV, {"AMDGPU_GPU_ID": "navi31"}, "amdgpu"),
    "nvidia": Gpu(
        "NVIDIA Hopper",
        NVK,
        {"NOUVEAU_CHIPSET": "180", "NVK_I_WANT_A_BROKEN_VULKAN_DRIVER": "1"},
        "nouveau",
        corrections={"compute_units": 132, "subgroup_sizes": [32]},
    ),
    "adreno": Gpu("Adreno 750", TURNIP, {"FD_GPU_ID": "750"}, "freedreno"),
    # This driver has no listing but its debugging output.
    "apple": Gpu("Apple M1", HONEYKRISP, {"AGX_MESA_DEBUG": "shaders"}, "asahi"),
    "amd-debian12": Gpu(
        "AMD RDNA 2", RADV, {"RADV_FORCE_FAMILY": "navi21"}, None, "bookworm", corrections={"compute_units": 80}
    ),
}


class Driver:
    def __init__(self, gpu: Gpu, scratch: Path) -> None:
        self.gpu, root = gpu, CACHE / gpu.suite
        unpack = 'source "$0" && unpack_debian "$@"'
        subprocess.run(
            ["bash", "-euo", "pipefail", "-c", unpack, SETUP, root, gpu.suite, *PACKAGES[gpu.suite]], check=True
        )
        libraries = [*root.glob("lib/*-linux-gnu"), *root.glob("usr/lib/*-linux-gnu")]
        # The packages need their own C library, and so its loader.
        self.launcher = [str(next(libraries[0].glob("ld-linux*"))), "--library-path", ":".join(map(str, libraries))]
        self.launcher += ["--preload", f"lib{gpu.shim}_noop_drm_shim.so"] if gpu.shim else []
        manifest = scratch / f"{gpu.compiler.library}_icd.json"
        driver = {"library_path": f"libvulkan_{gpu.compiler.library}.so", "api_version": "1.3.0"}
        manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))
        self.variables = gpu.variables | {"VK_DRIVER_FILES": str(manifest), "MESA_SHADER_CACHE_DISABLE": "true"}

    def run(self, *command: object) -> str:
        words = [*self.launcher, *map(str, command)]
        return subprocess.run(words, env=self.variables, check=True, capture_output=True, text=True).stdout

    def description(self) -> dict[str, Any]:
        return json.loads(self.run(TOSAC, "devices", "--json"))[0] | self.gpu.corrections
