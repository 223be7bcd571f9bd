"""Writing the IR of one LLVM function: its names, arithmetic, branches and counted loops.

`printer.Printer` drives an `Emitter`, and each back end subclasses it to say how memory is reached.
A value is a scalar or, on a CPU, a vector of lanes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from jaxstop.fused.graph import BOOL, INDEX, Axis
from jaxstop.fused.instructions import operation, type_of


class Operand(NamedTuple):
    """An LLVM operand: the name of a register or a literal, with its dtype."""

    text: str
    dtype: np.dtype
    varying: bool = False
    """Whether it is a vector, whose lanes may differ."""


class Pointer(NamedTuple):
    """An LLVM pointer to an array of `dtype`. If `varying`, each entry is a whole SIMD vector."""

    pointer: str
    dtype: np.dtype
    varying: bool = False


def index(text: object) -> Operand:
    """Make a scalar int32 operand from a number or a register's name."""
    return Operand(str(text), INDEX)


@dataclass(eq=False)
class Block:
    """The LLVM IR of one loop's or branch's body, as lines of text.

    `known` caches the values computed in it, for reuse. Lines can be added to its end even after
    the code that follows it has been generated.
    """

    parent: "Block | None"
    axis: Axis | None = None
    counter: str = ""
    times: float = 1
    """How often it is entered in one run, which may be a guess."""
    lines: list[Any] = field(default_factory=list)
    known: dict[Any, Any] = field(default_factory=dict)

    def outwards(self) -> Iterator["Block"]:
        """Yield this block, and then each block that encloses it."""
        block: Block | None = self
        while block:
            yield block
            block = block.parent

    def text(self) -> str:
        return "\n".join(line.text() if type(line) is Block else line for line in self.lines)


class Emitter(ABC):
    """A builder of LLVM IR as text, which appends instructions to the current `block`.

    The lines in `entry` run once, before all the runs.
    """

    lanes = 1

    def __init__(self) -> None:
        self.entry = Block(None, times=0)
        self.block = self.entry
        self.declarations: dict[str, None] = {}
        self._numbers = count()

    def name(self) -> str:
        """Return a name that has not been used, for a register or a label."""
        return f"v{next(self._numbers)}"

    def line(self, text: str) -> None:
        self.block.lines.append(text)

    def assign(self, instruction: str) -> str:
        """Emit an instruction, and return the new register that holds its result."""
        name = f"%{self.name()}"
        self.line(f"{name} = {instruction}")
        return name

    def type(self, dtype: np.dtype, varying: bool) -> str:
        return type_of(dtype, self.lanes if varying else None)

    def typed(self, x: Operand) -> str:
        """Write a value with its type in front, as an instruction's operand."""
        return f"{self.type(x.dtype, x.varying)} {x.text}"

    def widened(self, x: Operand, varying: bool = True) -> Operand:
        """Broadcast a scalar to every lane, if `varying`. Return any other value as it is."""
        if x.varying or not varying:
            return x
        if not x.text.startswith("%"):
            return Operand(f"splat ({self.typed(x)})", x.dtype, True)
        if x not in self.block.known:
            vector, zeros = self.type(x.dtype, True), f"{self.type(INDEX, True)} zeroinitializer"
            first = self.assign(f"insertelement {vector} poison, {self.typed(x)}, i32 0")
            every = self.assign(f"shufflevector {vector} {first}, {vector} poison, {zeros}")
            self.block.known[x] = Operand(every, x.dtype, True)
        return self.block.known[x]

    def apply(self, op: str, *operands: Operand) -> Operand:
        """Emit an arithmetic operation or a comparison, broadcasting any scalar operands."""
        dtype, varying = operands[0].dtype, any(x.varying for x in operands)
        texts = [self.widened(x, varying).text for x in operands]
        result = self.assign(self.instruction(op, dtype, varying, texts))
        return Operand(result, BOOL if op in ("lt", "le", "eq") else dtype, varying)

    def instruction(self, op: str, dtype: np.dtype, varying: bool, operands: list[str]) -> str:
        return operation(op, dtype, self.lanes if varying else None, *operands)

    def select(self, *operands: Operand) -> Operand:
        varying = any(x.varying for x in operands)
        listed = ", ".join(self.typed(self.widened(x, varying)) for x in operands)
        return Operand(self.assign(f"select {listed}"), operands[1].dtype, varying)

    def cast(self, instruction: str, x: Operand, dtype: np.dtype) -> Operand:
        text = self.assign(f"{instruction} {self.typed(x)} to {self.type(dtype, x.varying)}")
        return Operand(text, dtype, x.varying)

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Send the lines that are emitted within this context to another block."""
        outer, self.block = self.block, block
        yield block
        self.block = outer

    def open(self, axis: Axis | None = None, counter: str = "", turns: float = 1) -> Block:
        """Add a nested block, which runs `turns` times for each time that this one does."""
        self.block.lines.append(block := Block(self.block, axis, counter, self.block.times * turns))
        return block

    @contextmanager
    def counting(self, turns: int, axis: Axis | None = None) -> Iterator[Block]:
        """Emit a loop of `turns` turns, at least one, around the lines of this context."""
        name = self.name()
        self.line(f"br label %{name}.before\n{name}.before:\nbr label %{name}.top\n{name}.top:")
        self.line(f"%{name} = phi i32 [0, %{name}.before], [%{name}.next, %{name}.end]")
        with self.inside(self.open(axis, f"%{name}", turns)) as body:
            yield body
        self.line(f"br label %{name}.end\n{name}.end:\n%{name}.next = add nuw nsw i32 %{name}, 1")
        again = self.assign(f"icmp ult i32 %{name}.next, {turns}")
        self.line(f"br i1 {again}, label %{name}.top, label %{name}.after\n{name}.after:")

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        """Emit a branch, so that this context's lines run only if a scalar is true.

        What they compute is not known after them.
        """
        name = self.name()
        self.line(f"br i1 {condition}, label %{name}.then, label %{name}\n{name}.then:")
        with self.inside(self.open()):
            yield
        self.line(f"br label %{name}\n{name}:")

    def leave_if(self, condition: str) -> None:
        """Emit a jump to the kernel's exit, taken if a scalar is true."""
        name = self.name()
        self.line(f"br i1 {condition}, label %exit, label %{name}\n{name}:")

    def declare(self, function: str, dtype: np.dtype, operands: int) -> str:
        """Declare a C library function on this float type, and return the text that calls it."""
        called = f"{type_of(dtype)} @{function}{'f' if dtype.itemsize == 4 else ''}"
        self.declarations[f"declare {called}({', '.join([type_of(dtype)] * operands)})"] = None
        return called

    @abstractmethod
    def call(self, function: str, wanted: Operand, operands: Sequence[Operand]) -> Operand:
        """Emit a call to the C library. Where it is not `wanted`, any result will do."""

    @abstractmethod
    def anyone(self, flag: Operand) -> str:
        """Return a scalar that says whether a flag is true in any lane."""

    @abstractmethod
    def variable(self, dtype: np.dtype, varying: bool) -> Pointer:
        """Allocate one entry on the stack, which LLVM will move to a register."""

    @abstractmethod
    def load(self, place: Pointer, offset: Operand | None = None) -> Operand: ...

    @abstractmethod
    def store(self, place: Pointer, offset: Operand | None, x: Operand) -> None: ...
