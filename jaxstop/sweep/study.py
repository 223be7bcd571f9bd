"""`Study`: what a sweep and a search share, which is a spec's data and its runners.

It loads each data file once, makes one `Runner` for each shape of run, and describes all that the
results depend on, so that a folder can be resumed safely.
"""

import json
import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all

from jaxstop.engine.devices import least_of_hosts
from jaxstop.engine.runs import check_engine
from jaxstop.engine.tracing import code_version
from jaxstop.errors import InputError, require_count, require_number, unknown
from jaxstop.runtime import FittedPolicy, load_policy
from jaxstop.storage.files import PathLike
from jaxstop.sweep.plots.outputs import Outputs
from jaxstop.sweep.runs.budget import count_estimates, steps_within
from jaxstop.sweep.runs.checks import Checker
from jaxstop.sweep.runs.folder import ORDER, Identity, stored_version
from jaxstop.sweep.runs.runner import Runner
from jaxstop.sweep.spec.fingerprint import fingerprint
from jaxstop.sweep.spec.parts.problems import Data, DataFile
from jaxstop.sweep.spec.recipe import Recipe
from jaxstop.sweep.spec.settings import Spec, spec_of

_STARTS = "mean", "random"
_HOST_MEMORY = 2e9
_USUAL = Outputs("png", report=False)


@lru_cache(1024)
def _first_traced(structure: Any) -> dict[str, Any]:
    """Return the process-wide dict that notes which version of a user's code JAX first traced.

    There is one for each pytree `structure` of a (problem, policy) pair, since that is what JAX's
    caches go by. A later study reads it to tell whether those caches are stale.
    """
    return {}


class Study:
    """A spec with its seed and its limits, and a cache of the data and the runners made for it.

    Args:
        specs: The checked spec for each combination of its variants. They agree in their seeds,
            their problem, [score] and [tune], which may be read from the first, `spec`.
        seed: The seed for the splits, the draws and the training.
        memory: The most that a batch may take, in GB for each device, or None for the default.
        engine: "auto", "fused" or "xla".
        outputs: What to write besides the tables.
        out: The study's folder, whose format version decides how an older study is resumed.
    """

    def __init__(
        self,
        specs: Sequence[Spec],
        seed: int,
        memory: float | None,
        engine: str = "auto",
        outputs: Outputs = _USUAL,
        out: PathLike | None = None,
    ) -> None:
        check_engine(engine)
        require_count("seed", seed, least=0, most=2**32 - 1)
        if memory is not None:
            require_number("`memory`", memory, strict=True)
        self.specs, self.spec, self.seed, self._gigabytes = specs, specs[0], int(seed), memory
        self.wanted_engine, self.outputs = engine, outputs.checked()
        # An older folder's runs used that version's split and start, so its other runs must too.
        version = stored_version(out)
        if jax.process_count() > 1:  # only the first need see the folder
            version = int(broadcast_one_to_all(version))
        self._source = DataFile(self.spec.folder, self.spec.encoding, self.seed, version == 1)
        self._frees_stuck_starts = version > 2
        self._checker, self._out = Checker(), out
        self._data: dict[str, Data] = {}
        self._starts: dict[str, FittedPolicy] = {}
        self._estimates: dict[str, int] = {}
        self._runners: dict[str, Runner] = {}
        self.compiled: dict[str, Callable[[Any, Any], Any]] = {}
        """The functions that test its runs, by the shapes that they were made for."""

    @property
    def memory(self) -> float:
        """The most that a batch may take, in bytes a device."""
        if self._gigabytes is not None:
            return 1e9 * self._gigabytes
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
        return limit / 2 if limit else _HOST_MEMORY

    @property
    def engine(self) -> str | None:
        """The engine that has run: "mixed" if both have, and None if nothing was left to train."""
        used = {runner.engine for runner in self._runners.values()} - {None}
        return "mixed" if len(used) > 1 else next(iter(used), None)

    def tracing(self) -> AbstractContextManager[None]:
        """Return the context in which to train and test, once the runners have been made.

        It keeps the traces of changed code apart.

        JAX would reuse an earlier study's traces of the same problem and policy, though a global
        that they read may have changed since.
        """
        programs = self._checker.programs
        own = [x for x in programs if x.startswith(("problem", "policy"))]
        runners, changed = self._runners.values(), False
        version = tuple(sorted(digest for x in own for digest in programs[x]))
        for recipe in (runner.recipe for runner in runners if own):
            problem = recipe.problem(recipe.data.splits[0])
            first = _first_traced(jax.tree.structure((problem, recipe.policy(problem))))
            changed |= first.setdefault("version", version) != version
        return code_version(version if changed else None)

    def recipe(self, settings: Mapping[str, Any]) -> Recipe:
        """Return the `Recipe` for a configuration, loading its data if that is not yet cached."""
        spec = spec_of(self.specs, settings)
        problem = spec.part("problem", settings)
        key = repr([getattr(problem, name) for name in problem.choose_data])
        if key not in self._data:
            self._data[key] = problem.load(self._source)
        recipe = Recipe(
            spec, self._data[key], settings, start=self._start(settings["policy.start"])
        )
        if not spec.has_budget:
            return recipe
        steps = steps_within(settings["optimizer.episodes"], int(self.episodes_a_step(recipe)))
        return recipe.varied({"optimizer.steps": steps})

    def episodes_a_step(self, recipe: Recipe, batches: np.ndarray | None = None) -> np.ndarray:
        """Count the episodes in one step of a recipe's training, with its own batch or these."""
        part = recipe.part("optimizer")
        if (shape := recipe.shape("policy", "optimizer")) not in self._estimates:
            self._estimates[shape] = part.estimates_a_step or count_estimates(recipe)
        batches, training = part.batch if batches is None else batches, recipe.data.splits[0]
        every = sum(len(x.instances) for x in training.buckets) if recipe.data.finite else 0
        return self._estimates[shape] * np.where(batches, batches, every)

    def _start(self, start: str) -> FittedPolicy | None:
        """Load the policy that `policy.start` names, if it names a file."""
        if start in _STARTS:
            return None
        if start not in self._starts:
            if not (path := self.spec.folder / os.path.expanduser(start)).suffix:
                raise unknown("policy.start cannot be", start, [*_STARTS, "FILE.json"])
            if self._out is not None and path.resolve().is_relative_to(Path(self._out).resolve()):
                raise InputError(
                    f"policy.start is {start}, which this study may replace. Copy it out."
                )
            if not isinstance(saved := load_policy(path), FittedPolicy):
                raise InputError(f"policy.start is {start}, a router. Give a stopping policy.")
            self._starts[start] = saved
        return self._starts[start]

    def only_task(self) -> Recipe:
        """Return the checked recipe of a spec whose problem, policy and objective do not vary."""
        spec = self.spec
        for key in (*spec.variants, *spec.grids, *spec.ranges):
            if not key.startswith("optimizer.") and key != "policy.start":
                raise spec.error(f"a baseline is for one task, but {key} varies. Give one value.")
        try:
            self._checker.check(recipe := self.recipe(spec.first_configuration))
        except InputError as error:
            raise spec.error(error) from error
        return recipe

    def runner(self, settings: Mapping[str, Any]) -> Runner:
        """Return the runner for a configuration's shapes, checking and making it on first use."""
        try:
            recipe = self.recipe(settings)
            if (key := recipe.shape("")) not in self._runners:
                state = self._checker.check(recipe)
                chooses = self._frees_stuck_starts and "policy.start" in recipe.spec.defaults
                if chooses and not recipe.part("optimizer").has_population:
                    recipe = recipe._replace(stuck=self._checker.stuck(recipe))
                self._runners[key] = Runner(recipe, state, self.seed, self.wanted_engine)
        except InputError as error:
            raise self.spec.error(error) from error
        return self._runners[key]

    def identity(self, command: str, leaving_out: Callable[[str], bool]) -> Identity:
        """Describe all that the results depend on, less the fixed settings in `leaving_out`.

        Call it in every process, once the runners have been made. It refuses processes that
        disagree.
        """
        spec, checker, data = self.spec, self._checker, self._data.values()
        settings, order, defaults = _by_variant(self.specs, leaving_out)
        starts = {f"the policy in {x}": fingerprint(y.params) for x, y in self._starts.items()}
        # Each is left out unless it holds. A folder that then lacks it has results without it.
        treatments = {
            "the weights of an audited log": any(each.audited for each in data),
            "the optimizer's averaged parameters": checker.has_two_points,
            "the start of a network": checker.has_stuck_start,
        }
        described = {
            "the command": command,
            **settings,
            **starts,
            ORDER: order,
            "seeds": spec.seeds,
            "samples": spec.samples,
            "--seed": self.seed,
            "the problem's file": sorted({each.digest for each in data}),
            **{name: True for name, holds in treatments.items() if holds},
        }
        programs = {
            f"the {section}'s file or the code that it calls": sorted(digests)
            for section, digests in checker.programs.items()
        }
        sources = {f"the {section}'s code": each for section, each in spec.digests.items()}
        if "problem" in spec.digests:
            sources["the problem's file"] = sorted(set(sources.pop("the problem's code")))
        check = zlib.crc32(json.dumps([described, programs]).encode()) >> 1
        if least_of_hosts(check) != -least_of_hosts(-check):
            raise spec.error("the processes have different specs, data or code. Give all the same.")
        return Identity(json.loads(json.dumps(described)), defaults, programs, sources, leaving_out)


def _by_variant(
    specs: Sequence[Spec], leaving_out: Callable[[str], bool]
) -> tuple[dict[str, Any], list[str], set[str]]:
    """Describe the specs' settings under their `qualified` names, less those in `leaving_out`.

    Returns:
        Each one's value, grid or range; the varied ones, in order; and those left as defaults.
    """
    settings: dict[str, Any] = {
        key: list(dict.fromkeys(spec.variants[key] for spec in specs)) for key in specs[0].variants
    }
    order: list[str] = []
    for spec in specs:
        fixed = {k: x for k, x in spec.fixed.items() if not (leaving_out(k) or k in spec.variants)}
        varied = spec.grids | {key: span._asdict() for key, span in spec.ranges.items()}
        settings |= {spec.qualified(key): value for key, value in (fixed | varied).items()}
        order += map(spec.qualified, varied)
    defaults = {spec.qualified(key) for spec in specs for key in spec.defaults}
    return settings, list(dict.fromkeys(order)), defaults
