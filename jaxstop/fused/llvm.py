"""The interface to LLVM, through llvmlite: finding the processor, and compiling IR for it.

The CPU back end and the GPU emulator call `load`. `gpu.ptx` shares the parsing and optimising.
"""

import sys
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import Any, NamedTuple

from jaxstop.fused.cache import cached
from jaxstop.fused.graph import Unsupported
from jaxstop.fused.instructions import FLUSH_DENORMALS

_importing = Lock()


class Processor(NamedTuple):
    """A CPU as LLVM describes it: its target triple, its name and its list of features."""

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


def binding() -> Any:
    """Import and initialise llvmlite's binding, which is put off until a kernel is wanted."""
    try:
        from llvmlite import binding as llvm
    except (ImportError, OSError) as error:
        raise Unsupported(f"the lack of llvmlite ({error})") from None
    with _importing:
        _initialise(llvm)
    return llvm


@cache
def _initialise(llvm: Any) -> None:
    """Register LLVM's targets and assembly printers, once in each process."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def host() -> Processor:
    """Describe this machine's processor, or raise `Unsupported` if the engine cannot run on it."""
    llvm = binding()
    features = llvm.get_host_cpu_features().flatten()
    processor = Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    if processor.architecture not in FLUSH_DENORMALS or sys.platform not in ("linux", "darwin"):
        raise Unsupported(f"the platform {processor.triple}")
    return processor


def _target_machine(processor: Processor) -> Any:
    """Create LLVM's code generator for a processor."""
    target = binding().Target.from_triple(processor.triple)
    return target.create_target_machine(processor.name, processor.features, opt=2, jit=True)


def parse(text: str, machine: Any, context: Any = None) -> Any:
    """Parse and verify LLVM IR, as a module for this target machine."""
    module = binding().parse_assembly(text, context or binding().create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return module


def optimise(module: Any, machine: Any, *, fully: bool) -> None:
    """Optimise an LLVM module in place: `fully`, or only by promoting its variables to registers.

    Promotion is all that a CPU's already vectorised code needs. Scalar code gains from the rest.
    """
    llvm = binding()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    if fully:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
    passes.run(module, builder)


def object_code(text: str, processor: Processor, fully: bool) -> bytes:
    """Compile LLVM IR to an object file for a processor."""
    machine = _target_machine(processor)
    optimise(module := parse(text, machine), machine, fully=fully)
    return machine.emit_object(module)


def load(
    text: str, processor: Processor, signature: Any, *, fully: bool = False
) -> Callable[..., None]:
    """Compile LLVM IR, or fetch it from the cache, and return its function `kernel`.

    `signature` is the function's ctypes type. A call releases the GIL, so other threads can run.
    """
    llvm = binding()
    key = f"{llvm.llvm_version_info} {processor} {text}"
    code = cached(key, lambda: object_code(text, processor, fully))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine(processor))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    function = signature(engine.get_function_address("kernel"))
    vars(function)["engine"] = engine  # which owns the code
    return function
