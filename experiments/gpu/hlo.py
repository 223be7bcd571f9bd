"""What a GPU would do, as read from the text of a compiled program."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NO_KERNEL = {
    *("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"),
    *("add-dependency", "opt-barrier", "partition-id", "replica-id"),
}
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%?[\w.\-]+ = (\(.*?\)|\S+) ([a-z][a-z\-]*)\((.*)")


class Instruction(NamedTuple):
    shape: str
    operation: str
    details: str

    def calls(self) -> list[str]:
        roles = r"(?:body|to_apply|calls|true_computation|false_computation)=%?([\w.\-]+)"
        branches = re.findall(r"branch_computations=\{(.*?)\}", self.details)
        return re.findall(roles, self.details) + re.findall(r"[\w.\-]+", " ".join(branches))

    @property
    def turns(self) -> int | None:
        known = re.search(r"known_trip_count\W+n\W+(\d+)", self.details)
        return int(known[1]) if known else None


class Program:
    def __init__(self, text: str) -> None:
        self._bodies: dict[str, list[Instruction]] = {}
        body: list[Instruction] = []
        for line in text.splitlines():
            if header := re.match(r"(ENTRY )?%?([\w.\-]+) .*\{$", line):
                body = self._bodies["" if header[1] else header[2]] = []
            elif found := _INSTRUCTION.match(line):
                body.append(Instruction(*found.groups()))

    def kernels(self, body: str = "") -> int:
        """Launches and copies, with a loop's counted for each of its turns, if they are known."""
        total = 0
        for each in self._bodies[body]:
            if each.operation in ("while", "call", "conditional"):
                total += (each.turns or 1) * max(map(self.kernels, each.calls()))
            else:
                total += each.operation not in _NO_KERNEL and not each.operation.endswith("-done")
        return total

    def kernels_a_step(self, steps: int) -> int:
        """In the heaviest loop of that many turns, if there is one. With 0, in all."""
        loops = [each for each in self._all("while") if each.turns == steps]
        counts = [self.kernels(each.calls()[0]) for each in loops] if steps else [self.kernels()]
        return max(counts, default=0)

    def faults(self) -> tuple[int, int, int]:
        return self.unknown_loops, self.nondeterministic_scatters, self.reduced_products

    @property
    def unknown_loops(self) -> int:
        return sum(each.turns is None for each in self._all("while"))

    @property
    def nondeterministic_scatters(self) -> int:
        """Those of floats whose indices may repeat: they are applied in no fixed order."""
        of_floats = (x for x in self._all("scatter") if re.match(r"\(?(b?f|c)\d", x.shape))
        return sum("unique_indices=true" not in each.details for each in of_floats)

    @property
    def reduced_products(self) -> int:
        """Products of float32 that may be taken in TF32."""
        library = (x for x in self._all("custom-call") if "__cublas" in x.details)
        products = [*self._all("dot"), *self._all("convolution"), *library]
        return sum("f32" in x.shape and "highest" not in x.details.lower() for x in products)

    def _all(self, operation: str) -> Iterator[Instruction]:
        return (x for body in self._bodies.values() for x in body if x.operation == operation)
