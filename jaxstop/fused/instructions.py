"""The LLVM IR text for types, constants and single operations.

The emitters of both back ends look up their instructions here.
"""

import struct
from typing import Any

import numpy as np


def type_of(dtype: np.dtype, lanes: int | None = None) -> str:
    """Write the LLVM type of a dtype, or of a vector of `lanes` of them."""
    if dtype.kind == "f":
        entry = "float" if dtype.itemsize == 4 else "double"
    else:
        entry = "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"
    return f"<{lanes} x {entry}>" if lanes else entry


def literal(number: Any, lanes: int | None = None) -> str:
    """Write a NumPy scalar as an exact LLVM constant or, given `lanes`, as a vector of copies."""
    if number.dtype.kind == "f":
        text = f"0x{struct.pack('>d', number).hex()}"
    else:
        text = str(int(number if number.dtype.kind == "b" else number.view(f"i{number.itemsize}")))
    return f"splat ({type_of(number.dtype)} {text})" if lanes else text


def _plain(name: str) -> str:
    """Return the template of an LLVM instruction that has two operands."""
    return name + " {type} {0}, {1}"


def _intrinsic(name: str, operands: int = 1, last: str = "") -> str:
    """Return a format string for a call to the LLVM intrinsic `name`, with so many `operands`.

    `last` is the text of any fixed arguments that follow them.
    """
    listed = ", ".join(f"{{type}} {{{place}}}" for place in range(operands))
    return f"call {{type}} @llvm.{name}({listed}{last})"


def _row(floats: str | None, signed: str | None = None, unsigned: str | None = None) -> dict:
    """Map NumPy's dtype kinds ("f", "i", "u", "b") to one operation's LLVM format string for each.

    Booleans use the `unsigned` one, which defaults to the `signed`.
    """
    return {"f": floats, "i": signed, "u": unsigned or signed, "b": unsigned or signed}


# The only liberty: a processor with no `fma` may round twice.
_OPERATIONS = {
    "add": _row(_plain("fadd"), _plain("add")),
    "sub": _row(_plain("fsub"), _plain("sub")),
    "mul": _row(_plain("fmul"), _plain("mul")),
    "div": _row(_plain("fdiv"), _plain("sdiv"), _plain("udiv")),
    "rem": _row(_plain("frem"), _plain("srem"), _plain("urem")),
    "lt": _row(_plain("fcmp olt"), _plain("icmp slt"), _plain("icmp ult")),
    "le": _row(_plain("fcmp ole"), _plain("icmp sle"), _plain("icmp ule")),
    "eq": _row(_plain("fcmp oeq"), _plain("icmp eq")),
    "min": _row(_intrinsic("minimum", 2), _intrinsic("smin", 2), _intrinsic("umin", 2)),
    "max": _row(_intrinsic("maximum", 2), _intrinsic("smax", 2), _intrinsic("umax", 2)),
    "neg": _row("fneg {type} {0}"),
    "abs": _row(_intrinsic("fabs")),
    "fma": _row(_intrinsic("fmuladd", 3)),
    "copysign": _row(_intrinsic("copysign", 2)),
    **{name: _row(_intrinsic(name)) for name in ("sqrt", "floor", "ceil", "rint")},
    **{name: _row(None, _plain(name)) for name in ("and", "or", "xor")},
    "shift_left": _row(None, _plain("shl")),
    "shift_right": _row(None, _plain("ashr"), _plain("lshr")),
    "population_count": _row(None, _intrinsic("ctpop")),
    "clz": _row(None, _intrinsic("ctlz", last=", i1 false")),
}


def operation(
    op: str, dtype: np.dtype, lanes: int | None, *operands: str, exact: bool = False
) -> str:
    """Write the LLVM instruction for an operation on operands of this dtype.

    If it is `exact`, a multiply-add is always fused, where LLVM could otherwise round twice.
    """
    form = _OPERATIONS[op][dtype.kind]
    form = form.replace("fmuladd", "fma") if exact else form
    return form.format(*operands, type=type_of(dtype, lanes))


def conversion(source: np.dtype, target: np.dtype) -> str:
    """Name the LLVM instruction that converts a number from one dtype to another."""
    widens = target.itemsize > source.itemsize
    if source.kind == target.kind == "f":
        return "fpext" if widens else "fptrunc"
    if source.kind == "f":
        return "fptosi" if target.kind == "i" else "fptoui"
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if widens:
        return "sext" if source.kind == "i" else "zext"
    return "trunc" if target.itemsize < source.itemsize else "bitcast"


# XLA takes numbers too small to be normal as 0, and some processors are very slow on them.
FLUSH_DENORMALS = {
    "x86_64": (
        """%mode = alloca i32
        call void @llvm.x86.sse.stmxcsr(ptr %mode)
        %usual = load i32, ptr %mode
        %flushing = or i32 %usual, 32832
        store i32 %flushing, ptr %mode
        call void @llvm.x86.sse.ldmxcsr(ptr %mode)""",
        """store i32 %usual, ptr %mode
        call void @llvm.x86.sse.ldmxcsr(ptr %mode)""",
    ),
    "aarch64": (
        """%usual = call i64 @llvm.aarch64.get.fpcr()
        %flushing = or i64 %usual, 16777216
        call void @llvm.aarch64.set.fpcr(i64 %flushing)""",
        "call void @llvm.aarch64.set.fpcr(i64 %usual)",
    ),
}
"""By architecture: the lines that turn it on, and those that put it back."""
