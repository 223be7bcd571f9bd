"""Translating the jaxpr of one run into a graph, by interpreting it on `Tensor`s.

`Kernel` calls `translate`. Calls are inlined, control flow is built by `loops`, and every other
primitive by its rule in `primitives`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from jaxstop.fused import graph, loops
from jaxstop.fused.arrays import entry_type, to_entries
from jaxstop.fused.graph import INDEX, IndexedArray, Node, Unsupported
from jaxstop.fused.loops import Tensors
from jaxstop.fused.primitives import RULES, parameters_for
from jaxstop.fused.primitives.composite import COMPOSITES, written_out
from jaxstop.fused.primitives.layout import flip
from jaxstop.fused.tensor import Index, Tensor, filled, read, settled, store

_CALLS = "jit closed_call eval_jaxpr remat2 custom_jvp_call custom_vjp_call custom_vmap_call"


class Translation(NamedTuple):
    """A jaxpr translated to a graph of scalar operations, with the constant arrays that it reads.

    The kernel's array arguments are the jaxpr's inputs, its outputs and then these `constants`.
    `slow` says that XLA has a far better method for some of the work, such as a large matrix
    product. `equations` counts the jaxpr equations translated.
    """

    writes: list[Node]
    """The nodes that write the outputs, from which all the rest can be reached."""
    constants: list[np.ndarray]
    slow: bool
    equations: int


def translate(traced: Any, per_run: Sequence[bool], platform: str) -> Translation:
    """Translate one run's closed jaxpr to a graph of scalar operations, or raise `Unsupported`.

    `per_run` says which inputs will have a first axis of runs; the rest are shared by all runs.
    Every output has that axis.
    """
    if traced.effects:
        raise Unsupported(f"a side effect ({type(next(iter(traced.effects))).__name__})")
    avals = [*traced.in_avals, *traced.out_avals]
    with graph.building(platform) as built:
        run, interpreter = graph.node("run", INDEX), _Interpreter(len(avals))
        arrays = [IndexedArray(x.size, entry_type(x.dtype), place) for place, x in enumerate(avals)]
        inputs = [
            settled(read(array, run * array.size if own else 0, aval.shape))
            for array, aval, own in zip(arrays, traced.in_avals, per_run, strict=False)
        ]
        try:
            outputs = zip(arrays[len(inputs) :], interpreter.call(traced, inputs), strict=True)
            writes = [w for array, x in outputs for w in store(array, run * array.size, x)]
        except RecursionError:
            raise Unsupported("hundreds of slices or calls, each of the one before") from None
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            # A later JAX may give a primitive's operands or parameters another form.
            raise Unsupported(f"a primitive in a form that it does not know ({error!r})") from error
    return Translation(writes, interpreter.constants, built.slow, interpreter.equations)


def _zeros(aval: Any) -> Tensor:
    """Return a tensor of zeros, with an abstract value's shape and dtype."""
    return filled(aval.shape, graph.constant(0, entry_type(aval.dtype)))


def _has_loops(jaxpr: Any) -> bool:
    """Tell whether a jaxpr contains a scan, a while or a cond, at any depth."""
    return any(
        each.primitive.name in ("scan", "while", "cond")
        or any(map(_has_loops, jaxprs_in_params(each.params)))
        for each in jaxpr.eqns
    )


def _needed(jaxpr: Any, outputs: Sequence[Any]) -> tuple[list[Any], set[Any]]:
    """Return the equations that these outputs depend on, in order, and the variables used."""
    equations, used = [], {each for each in outputs if not isinstance(each, Literal)}
    for equation in reversed(jaxpr.eqns):
        if not used.isdisjoint(equation.outvars):
            equations.append(equation)
            used.update(each for each in equation.invars if not isinstance(each, Literal))
    return equations[::-1], used


class _Interpreter:
    """A jaxpr interpreter that builds a graph of scalar operations, instead of computing numbers.

    It collects the constant arrays that it meets, which become arguments of the kernel.
    """

    def __init__(self, first_constant: int) -> None:
        self.constants: list[np.ndarray] = []
        self._first_constant, self.equations = first_constant, 0
        self._met: dict[int, tuple[Any, Tensor]] = {}
        self._control: dict[str, Callable[..., Any]] = {
            "scan": self._scan,
            "while": self._while,
            "cond": self._cond,
            "platform_index": _platform_index,
        }

    def call(self, traced: Any, inputs: Tensors, wanted: Sequence[bool] | None = None) -> Tensors:
        """Evaluate a jaxpr on tensors. The outputs that are not `wanted` are left as zeros."""
        jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, array in zip(jaxpr.constvars, constants, strict=True):
            values[variable] = self._constant(array, variable.aval)

        def value(atom: Any) -> Tensor:
            return self._constant(atom.val, atom.aval) if type(atom) is Literal else values[atom]

        outputs = list(zip(jaxpr.outvars, wanted or [True] * len(jaxpr.outvars), strict=True))
        equations, used = _needed(jaxpr, [atom for atom, kept in outputs if kept])
        self.equations += len(equations)
        for equation in equations:
            results = self._apply(equation, list(map(value, equation.invars)), used)
            values.update(zip(equation.outvars, results, strict=True))
        return [value(atom) if kept else _zeros(atom.aval) for atom, kept in outputs]

    def _apply(self, equation: Any, operands: Tensors, used: set[Any]) -> Tensors:
        """Evaluate one equation, and check that its results have the types that JAX expects."""
        name, parameters = equation.primitive.name, equation.params
        avals = [variable.aval for variable in equation.outvars]
        expected = [(aval.shape, entry_type(aval.dtype)) for aval in avals]
        if not any(math.prod(aval.shape) for aval in avals):
            return list(map(_zeros, avals))
        if name in _CALLS.split():
            called = parameters.get("jaxpr") or parameters.get("call_jaxpr") or parameters["call"]
            return self.call(called, operands, [each in used for each in equation.outvars])
        if name in COMPOSITES:
            return self.call(written_out(equation), operands)
        if (rule := RULES.get(name) or self._control.get(name)) is None:
            raise Unsupported(f"the primitive `{name}`")
        results = rule(*operands, **parameters_for(name, rule, parameters))
        results = [results] if isinstance(results, Tensor) else results
        if [(x.shape, x.dtype) for x in results] != expected:
            raise Unsupported(f"this use of the primitive `{name}`")
        return results

    def _constant(self, array: Any, aval: Any) -> Tensor:
        """Make a tensor of a constant array, whose entries fold wherever their index is known."""
        if aval.dtype == jax.dtypes.float0:
            return _zeros(aval)
        if id(array) in self._met and aval.shape:
            return self._met[id(array)][1]
        entries = to_entries(array, aval.dtype)
        bits = entries.view(f"u{entries.itemsize}")
        if bits.size and bits.min() == bits.max():
            return filled(aval.shape, graph.constant(entries.flat[0], entries.dtype))
        memory = IndexedArray(
            entries.size, entries.dtype, self._first_constant + len(self.constants)
        )
        self.constants.append(entries.copy())  # its owner may change it

        def entry(index: Index) -> Node:
            if any(type(position) is Node for position in index):
                return read(memory, 0, entries.shape).at(index)
            return graph.constant(entries[index], entries.dtype)

        tensor = settled(Tensor(entries.shape, entries.dtype, entry))
        self._met[id(array)] = array, tensor  # with the array, so that its id stays its own
        return tensor

    def _scan(
        self,
        *operands: Tensor,
        jaxpr: Any,
        length: int,
        reverse: bool,
        num_consts: Any = None,
        num_carry: Any = None,
        ft_in: Any = None,  # which holds both counts from JAX 0.11
    ) -> Tensors:
        counts = (num_consts, num_carry) if ft_in is None else map(len, ft_in.unpack()[:2])
        shared, carried = counts
        facing = partial(flip, dimensions=[0]) if reverse else lambda x: x
        sequences = list(map(facing, operands[shared + carried :]))

        def step(carries: Tensors, turn: Any) -> tuple[Tensors, Tensors]:
            rows = [x.row(turn) for x in sequences]
            results = self.call(jaxpr, [*operands[:shared], *carries, *rows])
            return results[:carried], results[carried:]

        first, innermost = operands[shared : shared + carried], not _has_loops(jaxpr)
        last, stacked = loops.scan(step, first, length, innermost=innermost)
        return [*last, *map(facing, stacked)]

    def _while(
        self,
        *operands: Tensor,
        cond_jaxpr: Any,
        body_jaxpr: Any,
        cond_nconsts: int,
        body_nconsts: int,
    ) -> Tensors:
        first, second = cond_nconsts, cond_nconsts + body_nconsts

        def going(held: Tensors) -> Tensor:
            return self.call(cond_jaxpr, [*operands[:first], *held])[0]

        def body(held: Tensors) -> Tensors:
            return self.call(body_jaxpr, [*operands[first:second], *held])

        if not cond_jaxpr.out_avals[0].shape:
            return loops.while_loop(lambda held: going(held).only, body, operands[second:])

        # Under a vmap of the run's own, each entry has a condition, on its leading dimensions.
        def any_going(held: Tensors) -> Node:
            flags = going(held)
            return RULES["reduce_or"](flags, axes=range(len(flags.shape))).only

        def masked(held: Tensors) -> Tensors:
            flags = going(held)
            return [loops.choose(flags, *pair) for pair in zip(body(held), held, strict=True)]

        return loops.while_loop(any_going, masked, operands[second:])

    def _cond(self, which: Tensor, *operands: Tensor, branches: Any) -> Tensors:
        if which.only.op == "constant":
            return self.call(branches[which.only.detail], operands)
        results: Tensors = list(map(_zeros, branches[0].out_avals))
        for number, branch in enumerate(branches):
            chosen = graph.equal(which.only, number)
            results = loops.when(chosen, partial(self.call, branch), operands, results)
        return results


def _platform_index(*, platforms: Sequence[Any]) -> Tensor:
    """Choose the branch of `jax.lax.platform_dependent` that suits the target platform.

    Among `platforms`, None stands for the default.
    """
    platform = graph.current().platform
    fitting = (number for number, names in enumerate(platforms) if not names or platform in names)
    return filled((), graph.constant(next(fitting), INDEX))
