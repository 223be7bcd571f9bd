"""What a sweep and a search share: a spec's data, loaded once, and a runner for each shape."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import jax

from jaxstop.core.runs import check_engine
from jaxstop.errors import InputError, require_count, require_number
from jaxstop.problems.check import check_problem
from jaxstop.sweep.recipe import Recipe, section
from jaxstop.sweep.runner import Runner
from jaxstop.sweep.sources import Source, load_source
from jaxstop.sweep.spec import Spec

_HOST_MEMORY = 2e9


class Study:
    def __init__(self, spec: Spec, seed: int, memory: float | None, engine: str = "auto") -> None:
        check_engine(engine)
        require_count("seed", seed, least=0, most=2**32 - 1)
        if memory is not None:
            require_number("--memory", memory, strict=True)
        self.spec, self.seed, self._gigabytes = spec, int(seed), memory
        self.wanted_engine = engine
        self._sources: dict[str, Source] = {}
        self._runners: dict[str, Runner] = {}

    @property
    def memory(self) -> float:
        """In bytes a device."""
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
        problem = section(settings, "problem")
        key = repr([problem.get(name) for name in ("path", "score", "images")])
        if key not in self._sources:
            self._sources[key] = load_source(problem, self.spec.folder, self.seed)
        return Recipe(self._sources[key], settings)

    def runner(self, settings: Mapping[str, Any]) -> Runner:
        key = repr([item for item in settings.items() if item[0] not in self.spec.traced])
        if key not in self._runners:
            try:
                recipe = self.recipe(settings)
                if settings["problem.kind"] == "import":
                    check_problem(recipe.problem(None))
                self._runners[key] = Runner(recipe, self.spec.traced, self.seed, self.wanted_engine)
            except InputError as error:
                raise self.spec.error(error) from error
        return self._runners[key]

    def identity(self, leaving_out: Iterable[str] = ()) -> dict[str, Any]:
        """All that the results depend on, as JSON gives it back. The data must be loaded."""
        spec = self.spec
        ranges = {key: span._asdict() for key, span in spec.ranges.items()}
        described = {
            **{key: value for key, value in spec.fixed.items() if key not in leaving_out},
            **spec.grids,
            **ranges,
            "the order of the grids and ranges": [*spec.grids, *ranges],
            "seeds": spec.seeds,
            "samples": spec.samples,
            "--seed": self.seed,
            "the problem's file": sorted({source.digest for source in self._sources.values()}),
        }
        return json.loads(json.dumps(described))
