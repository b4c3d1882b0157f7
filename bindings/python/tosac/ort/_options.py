"""The options of a session and of a run. One that would change results is honoured or refused."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from ._errors import NotImplementedOperation

PROVIDER = "CPUExecutionProvider"

# These steer only ONNX Runtime's own threads, memory, logs and rewrites.
WITHOUT_EFFECT = re.compile(
    r"""session\.(int(er|ra)_op.*|dynamic_block_base|force_spinning_stop|use_.*|enable_(cpu_mem_arena|mem_pattern)
        |disable_(prepacking|quant_qdq|double_qdq_remover|qdq_constant_folding|aot_function_inlining|model_compile)
        |prepack\..*|external_data_loader\..*|log_.*|execution_mode|graph_optimization.*|qdqisint8allowed
        |x64quantprecision|strict_shape_type_inference|allow_released_opsets_only)
    |optimization\.(disable_specified_optimizers|constant_folding.*|minimal_build_optimizations)
    |mlas\.(disable_kleidiai|nchwc_.*)|memory\..*|ep\.cuda\..*|gpu_graph_id|disable_synchronize_execution_providers""",
    re.VERBOSE,
)


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


def refuse(what: str) -> NoReturn:
    raise NotImplementedOperation(f"tosac does not support {what}")


def checked_entry(key: str, value: str) -> dict[str, str]:
    is_off = value == "0" or (key, value) == ("session.load_model_format", "ONNX")
    if not is_off and not WITHOUT_EFFECT.fullmatch(key):
        refuse(f"the setting {key}={value}, which may change results")
    return {key: value}


def entry_of(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict)
    _sizes: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries |= checked_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return entry_of(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        refuse("fixing a dimension by its denotation: use add_free_dimension_override_by_name")

    def add_initializer(self, name: str, value: Any) -> None:
        refuse("replacing a model's weights: save them into the model")

    def add_external_initializers(self, names: Any, values: Any) -> None:
        refuse("replacing a model's weights: save them into the model")

    def add_external_initializers_from_files_in_memory(self, names: Any, buffers: Any, lengths: Any) -> None:
        refuse("weights in memory: give the path of a model that has them beside it")

    def register_custom_ops_library(self, path: str) -> None:
        refuse("libraries of custom operators")

    def has_providers(self) -> bool:
        return False

    def _threads(self) -> int | None:
        return max(int(self._entries.get("session.intra_op_num_threads", self.intra_op_num_threads)), 0) or None

    def _check(self) -> None:
        if self.optimized_model_filepath:
            refuse("optimized_model_filepath: it keeps each compiled model in its own cache")
        if self.enable_profiling:
            warnings.warn("tosac writes no profile from Python: use `tosac bench --profile`", stacklevel=3)


@dataclass(slots=True, eq=False)
class RunOptions:
    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries |= checked_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return entry_of(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> None:
        refuse("adapters: merge them into the model")


def check_providers(providers: Sequence[str | tuple[str, Any]] | None) -> None:
    """As in ONNX Runtime, one that is not there gets a warning, and the processor does the work."""
    for name in [own if isinstance(own, str) else own[0] for own in providers or []]:
        if name != PROVIDER:
            warnings.warn(f"the provider {name!r} is not available, so {PROVIDER!r} is used", stacklevel=3)
