"""What a sweep and a search share: a spec's data, loaded once, and a runner for each shape."""

import json
import zlib
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

import jax
from jax.experimental.multihost_utils import broadcast_one_to_all

from jaxstop.core.starts import stuck_at_the_mean
from jaxstop.engine.devices import least_of_hosts
from jaxstop.engine.runs import check_engine
from jaxstop.engine.tracing import code_version
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.storage.files import PathLike
from jaxstop.sweep.plots.outputs import Outputs
from jaxstop.sweep.runs.checks import check_recipe
from jaxstop.sweep.runs.folder import Identity, stored_version
from jaxstop.sweep.runs.runner import Runner
from jaxstop.sweep.spec.parts.problems import Data, Source
from jaxstop.sweep.spec.recipe import Recipe
from jaxstop.sweep.spec.sections import Spec

_HOST_MEMORY = 2e9
_USUAL = Outputs("png", report=False)


@lru_cache(1024)
def _first_traced(structure: Any) -> dict[str, Any]:
    """A place for notes on a problem and a policy, by what JAX's caches know them by."""
    return {}


class Study:
    def __init__(
        self,
        spec: Spec,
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
        self.spec, self.seed, self._gigabytes = spec, int(seed), memory
        self.wanted_engine, self.outputs = engine, outputs.checked()
        # Runs that have finished had the split and the start of their time, so the rest must too.
        version = stored_version(out)
        if jax.process_count() > 1:  # only the first need see the folder
            version = int(broadcast_one_to_all(version))
        self._source = Source(spec.folder, spec.encoding, self.seed, version == 1)
        self._chooses_the_start = "policy.start" in spec.defaults and version > 2
        self._stuck: dict[str, Any] = {}
        self._data: dict[str, Data] = {}
        self._runners: dict[str, Runner] = {}

    @property
    def memory(self) -> float:
        """The most that a batch may take, in bytes a device."""
        if self._gigabytes is not None:
            return 1e9 * self._gigabytes
        limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
        return limit / 2 if limit else _HOST_MEMORY

    @property
    def engine(self) -> str | None:
        """The one that has run: "mixed" if both have, and None if nothing was left to train."""
        used = {runner.engine for runner in self._runners.values()} - {None}
        return "mixed" if len(used) > 1 else next(iter(used), None)

    def tracing(self) -> AbstractContextManager[None]:
        """For its training and tests, once the runners have been made.

        JAX would reuse an earlier study's traces of the same problem and policy, though a global
        that they read may have changed since.
        """
        own = [x for x in self.spec.own_sections if x in ("problem", "policy")]
        runners, changed = self._runners.values(), False
        version = tuple(sorted({runner.programs[x] for runner in runners for x in own}))
        for recipe in (runner.recipe for runner in runners if own):
            problem = recipe.problem(recipe.data.splits[0])
            first = _first_traced(jax.tree.structure((problem, recipe.policy(problem))))
            changed |= first.setdefault("version", version) != version
        return code_version(version if changed else None)

    def recipe(self, settings: Mapping[str, Any]) -> Recipe:
        problem = self.spec.part("problem", settings)
        key = repr([getattr(problem, name) for name in problem.choose_data])
        if key not in self._data:
            self._data[key] = problem.load(self._source)
        return Recipe(self.spec, self._data[key], settings)

    def only_task(self) -> Recipe:
        """The spec's problem, policy and objective, none of which may vary."""
        spec = self.spec
        varied: dict[str, Any] = spec.grids | spec.ranges
        for key in varied:
            if not key.startswith("optimizer.") and key != "policy.start":
                raise spec.error(f"a baseline is for one task, but {key} varies. Give one value.")
        try:
            check_recipe(recipe := self.recipe(spec.fixed | {k: x[0] for k, x in varied.items()}))
        except InputError as error:
            raise spec.error(error) from error
        return recipe

    def runner(self, settings: Mapping[str, Any]) -> Runner:
        traced = self.spec.traced
        key = repr([item for item in settings.items() if item[0] not in traced])
        if key not in self._runners:
            try:
                check_recipe(recipe := self.recipe(settings))
                recipe = recipe._replace(stuck=self._stuck_in(recipe))
                self._runners[key] = Runner(recipe, self.seed, self.wanted_engine)
            except InputError as error:
                raise self.spec.error(error) from error
        return self._runners[key]

    def _stuck_in(self, recipe: Recipe) -> Any:
        if not self._chooses_the_start or recipe.part("optimizer").has_population:
            return None
        shaping = (x for x in recipe.settings if x.startswith(("problem.", "policy.")))
        key = repr([recipe.settings[x] for x in shaping if x not in self.spec.traced])
        if key not in self._stuck:
            problem = recipe.problem(recipe.data.splits[0])
            self._stuck[key] = stuck_at_the_mean(problem, recipe.policy(problem))
        return self._stuck[key]

    def identity(self, command: str, leaving_out: Callable[[str], bool]) -> Identity:
        """All that the results depend on. The runners must have been made, in every process."""
        spec, runners, data = self.spec, self._runners.values(), self._data.values()
        ranges = {key: span._asdict() for key, span in spec.ranges.items()}
        # Each is left out unless it holds. A folder that then lacks it has results without it.
        treatments = {
            "the weights of an audited log": any(each.audited for each in data),
            "the optimizer's averaged parameters": any(each.has_two_points for each in runners),
            "the start of a network": any(each.recipe.stuck is not None for each in runners),
        }
        described = {
            "the command": command,
            **{key: value for key, value in spec.fixed.items() if not leaving_out(key)},
            **spec.grids,
            **ranges,
            "the order of the grids and ranges": [*spec.grids, *ranges],
            "seeds": spec.seeds,
            "samples": spec.samples,
            "--seed": self.seed,
            "the problem's file": sorted({each.digest for each in data}),
            **{name: True for name, holds in treatments.items() if holds},
        }
        programs = {
            f"the {section}'s file or the code that it calls": sorted(
                {each.programs[section] for each in runners}
            )
            for section in spec.own_sections
        }
        sources = {f"the {section}'s code": each for section, each in spec.digests.items()}
        if "problem" in spec.digests:
            sources["the problem's file"] = sorted(set(sources.pop("the problem's code")))
        check = zlib.crc32(json.dumps([described, programs]).encode()) >> 1
        if least_of_hosts(check) != -least_of_hosts(-check):
            raise spec.error("the processes have different specs, data or code. Give all the same.")
        return Identity(json.loads(json.dumps(described)), spec.defaults, programs, sources)
