"""What a sweep and a search share: a spec's data, loaded once, and a runner for each shape."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.experimental.multihost_utils import broadcast_one_to_all

from jaxstop.core.runs import check_engine
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.storage.files import PathLike
from jaxstop.sweep.checks import check_recipe
from jaxstop.sweep.folder import Identity, stored_version
from jaxstop.sweep.outputs import Outputs
from jaxstop.sweep.parts.problems import Data, Source
from jaxstop.sweep.recipe import Recipe
from jaxstop.sweep.runner import Runner
from jaxstop.sweep.spec import Spec

_HOST_MEMORY = 2e9
_USUAL = Outputs("png", report=False)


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
        # Runs that have finished trained on the split of their time, so the rest must too.
        first_format = out is not None and stored_version(out) == 1
        if jax.process_count() > 1:  # only the first need see the folder
            first_format = bool(broadcast_one_to_all(first_format))
        self._source = Source(spec.folder, spec.encoding, self.seed, first_format)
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
                self._runners[key] = Runner(recipe, self.seed, self.wanted_engine)
            except InputError as error:
                raise self.spec.error(error) from error
        return self._runners[key]

    def identity(self, command: str, leaving_out: Callable[[str], bool]) -> Identity:
        """All that the results depend on. The data must be loaded."""
        spec, digests = self.spec, dict(self.spec.digests)
        ranges = {key: span._asdict() for key, span in spec.ranges.items()}
        files = digests.pop("problem", None) or [data.digest for data in self._data.values()]
        described = {
            "the command": command,
            **{key: value for key, value in spec.fixed.items() if not leaving_out(key)},
            **spec.grids,
            **ranges,
            "the order of the grids and ranges": [*spec.grids, *ranges],
            "seeds": spec.seeds,
            "samples": spec.samples,
            "--seed": self.seed,
            "the problem's file": sorted(set(files)),
            **{f"the {section}'s code": each for section, each in digests.items()},
        }
        return Identity(json.loads(json.dumps(described)), spec.defaults)
