"""LLVM itself: the processor that it compiles for, and code that can be called."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import Any, NamedTuple

from jaxstop.fused.cache import cached
from jaxstop.fused.graph import Unsupported
from jaxstop.fused.instructions import FLUSH_DENORMALS

_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int32] * 2)
_importing = Lock()


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def lanes(self) -> int:
        """How many float32s its vectors hold."""
        features = self.features.split(",")
        return 16 if "+avx512f" in features else 8 if "+avx2" in features else 4


def _llvm() -> Any:
    try:
        from llvmlite import binding
    except (ImportError, OSError) as error:
        raise Unsupported(f"the lack of llvmlite ({error})") from None
    with _importing:
        _initialise(binding)
    return binding


@cache
def _initialise(llvm: Any) -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def host() -> Processor:
    llvm = _llvm()
    features = llvm.get_host_cpu_features().flatten()
    processor = Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    if processor.architecture not in FLUSH_DENORMALS or sys.platform not in ("linux", "darwin"):
        raise Unsupported(f"the platform {processor.triple}")
    return processor


def _target_machine(processor: Processor) -> Any:
    target = _llvm().Target.from_triple(processor.triple)
    return target.create_target_machine(processor.name, processor.features, opt=2, jit=True)


def object_code(text: str, processor: Processor) -> bytes:
    llvm, machine = _llvm(), _target_machine(processor)
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = processor.triple, str(machine.target_data)
    module.verify()
    # The graph is simple already, so LLVM need only put the variables in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


def load(text: str, processor: Processor) -> Callable[..., None]:
    """The kernel, as a function that lets other threads run meanwhile."""
    llvm = _llvm()
    code = cached(
        f"{llvm.llvm_version_info} {processor} {text}", lambda: object_code(text, processor)
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(processor))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    function = _SIGNATURE(engine.get_function_address("kernel"))
    vars(function)["engine"] = engine  # which owns the code
    return function
