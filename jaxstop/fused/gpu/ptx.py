"""Compiling a kernel's LLVM IR to PTX, which NVIDIA's driver compiles for the card that it has.

`Card` calls `to_ptx`. LLVM does the work, so no CUDA compiler is needed.
"""

import sys
from functools import cache
from pathlib import Path

from jaxstop.fused import llvm
from jaxstop.fused.cache import cached
from jaxstop.fused.gpu.device import GpuSource
from jaxstop.fused.graph import DeviceFailure

_NEWEST_CHIP = 80  # later cards run its PTX, and have no instruction that a kernel could use

# As on a CPU, singles that are too small to be normal are 0, which also shortens a division.
# Without `minctasm`, NVIDIA's compiler would spill registers to fit more blocks than are needed.
_ON_A_CARD = """
attributes #0 = {{ nounwind "denormal-fp-math-f32"="preserve-sign,preserve-sign" }}
define internal void @barrier() alwaysinline convergent #0 {{
    call void @llvm.nvvm.barrier0()
    ret void
}}
declare void @llvm.nvvm.barrier0()
define internal float @divide(float %x, float %y) alwaysinline #0 {{
    %quotient = call float @llvm.nvvm.div.full.ftz(float %x, float %y)
    ret float %quotient
}}
define internal float @root(float %x) alwaysinline #0 {{
    %root = call float @llvm.nvvm.sqrt.approx.ftz.f(float %x)
    ret float %root
}}
define ptx_kernel void @kernel({declared}) convergent #0 {{
    %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x(), !range !2
    %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
    %blocks = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
    call void @team(i32 %thread, i32 %block, i32 %blocks, {passed})
    ret void
}}
!nvvm.annotations = !{{!0}}
!llvm.module.flags = !{{!1}}
!0 = !{{ptr @kernel, !"maxntidx", i32 {threads}, !"minctasm", i32 1}}
!1 = !{{i32 4, !"nvvm-reflect-ftz", i32 1}}
!2 = !{{i32 0, i32 {threads}}}
"""


def to_ptx(source: GpuSource, capability: int) -> bytes:
    """Compile a kernel to PTX for a compute capability, such as 90 for an H100, with caching."""
    chip = f"sm_{min(capability, _NEWEST_CHIP)}"
    text = source.text.replace("@libm.", "@__nv_") + _ON_A_CARD.format(
        declared=source.parameters("noalias"), passed=source.parameters(), threads=source.threads
    )
    library = libdevice() if "@__nv_" in text else None
    key = f"{llvm.binding().llvm_version_info} {chip} {library} {text}"
    return cached(key, lambda: _compiled(text, chip, library))


def _compiled(text: str, chip: str, library: Path | None) -> bytes:
    """Link LLVM IR with CUDA's math `library` if it needs that, optimise it, and emit PTX."""
    binding = llvm.binding()
    machine = binding.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(chip, opt=2)
    module = llvm.parse(text, machine, context := binding.create_context())
    if library:
        functions = binding.parse_bitcode(library.read_bytes(), context)
        functions.triple, functions.data_layout = module.triple, module.data_layout
        module.link_in(functions)
        for each in (*module.functions, *module.global_variables):
            if each.name != "kernel" and not each.is_declaration:
                each.linkage = "internal"  # so that only what is called stays
    llvm.optimise(module, machine, fully=True)
    return machine.emit_assembly(module).encode()


@cache
def libdevice() -> Path:
    """Find CUDA's math library, in the wheels that `jax[cuda]` installs or else in the toolkit."""
    wheels = (folder for entry in sys.path for folder in Path(entry).glob("nvidia/*"))
    for folder in (*wheels, Path("/usr/local/cuda")):
        if (path := folder / "nvvm/libdevice/libdevice.10.bc").exists():
            return path
    raise DeviceFailure("the lack of CUDA's libdevice, which `pip install 'jax[cuda13]'` brings")
