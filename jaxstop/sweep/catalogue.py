"""`Catalogue`: what turns any run's parameters into a policy, with no spec, data or checks.

It holds a *template* for each shape, which is a policy file with the prior's mean as its
parameters. Where a float of the policy or of its goal varies within a shape, it also holds that
float's value in each configuration.
"""

import io
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import jax
import numpy as np
from jax.core import Tracer

from jaxstop.errors import InputError
from jaxstop.runtime import FittedPolicy
from jaxstop.runtime.policy_file import decode_policy, encode_policy
from jaxstop.storage.files import read_bytes, write_atomically
from jaxstop.sweep.spec.configurations import Configurations
from jaxstop.sweep.spec.recipe import Recipe
from jaxstop.sweep.study import Study

NAME = "policies.npz"
_VERSION = 1
_SECTIONS = "problem", "policy", "objective"


class Catalogue:
    """The templates of a study's policies, as the named arrays of its file.

    `template` and `place` give each configuration's template, and its row in the floats of that.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays, self.template, self._place = arrays, arrays["template"], arrays["place"]
        self._texts: list[str] = json.loads(arrays["templates"].tobytes())

    @classmethod
    def of(cls, study: Study, configurations: Configurations) -> "Catalogue":
        """Catalogue the policies of a study's configurations."""
        template, place = np.zeros((2, configurations.count), np.int32)
        arrays, texts = {"version": np.array(_VERSION), "template": template, "place": place}, []
        for number, members in enumerate(configurations.by_shape(*_SECTIONS)):
            recipe = study.recipe(configurations.settings(members[0]))
            texts.append(encode_policy(recipe.fitted())[0].decode())
            template[members], place[members] = number, np.arange(len(members))
            traced = [key for key in recipe.spec.traced if key.startswith(_SECTIONS)]
            floats = _varying(recipe, configurations.numbers(traced, members)) if traced else {}
            arrays |= {f"{number} {name}": values for name, values in floats.items()}
        return cls(arrays | {"templates": np.frombuffer(json.dumps(texts).encode(), np.uint8)})

    def save(self, folder: Path) -> None:
        """Write it to a study's folder."""
        np.savez(content := io.BytesIO(), allow_pickle=False, **self._arrays)
        write_atomically(folder / NAME, content.getvalue())

    @classmethod
    def load(cls, folder: Path) -> "Catalogue":
        """Read it from a study's folder."""
        content = read_bytes(path := folder / NAME, 2**40)
        try:
            with np.load(io.BytesIO(content)) as stored:
                found, version = cls(dict(stored)), int(stored["version"])
        except Exception as error:  # zipfile, zlib and NumPy raise many kinds
            raise InputError(f"{path} is damaged. Run the study again to mend it.") from error
        if version > _VERSION:
            raise InputError(f"{path} is from a later jaxstop. Upgrade it.")
        return found

    def blank(self, template: int, settings: Mapping[str, Any]) -> FittedPolicy:
        """Build a template's policy. `settings` has those that its file could not hold."""
        return cast(FittedPolicy, decode_policy(self._texts[template], settings))

    def floats(self, configurations: np.ndarray) -> dict[str, np.ndarray]:
        """Give the floats that vary, for some configurations of one template."""
        start, rows = f"{self.template[configurations[0]]} ", self._place[configurations]
        named = self._arrays.items()
        return {name.removeprefix(start): x[rows] for name, x in named if name.startswith(start)}

    def untrained(self, configuration: int, settings: Mapping[str, Any]) -> FittedPolicy:
        """Build a configuration's policy, with the prior's mean as its parameters."""
        blank, floats = self.blank(self.template[configuration], settings), {}
        for name, (value,) in self.floats(np.array([configuration])).items():
            floats[name] = float(str(value)) if value.ndim == 0 else value  # as it was written
        policy, goal = with_floats(blank, floats)
        return replace(blank, policy=policy, goal=goal)


def with_floats(blank: FittedPolicy, floats: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return a template's family and goal, with one configuration's floats, traced or not."""
    leaves, structure = jax.tree.flatten(blank.policy)
    leaves = [floats.get(f"leaf {place}", leaf) for place, leaf in enumerate(leaves)]
    goal = {name: floats.get(f"goal {name}", value) for name, value in blank.goal.items()}
    return jax.tree.unflatten(structure, leaves), goal


def _varying(recipe: Recipe, numbers: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Compute those leaves of a policy, and parts of its goal, that depend on traced settings."""

    def floats(split: Any, numbers: Any) -> dict[str, Any]:
        varied = recipe.varied(numbers)
        leaves = jax.tree.leaves(varied.policy(problem := varied.problem(split)))
        found = {f"leaf {place}": leaf for place, leaf in enumerate(leaves)}
        found |= {f"goal {name}": x for name, x in varied.goal(problem.overhead).items()}
        return {name: x for name, x in found.items() if isinstance(x, Tracer)}

    mapped = jax.vmap(floats, (None, 0))
    if recipe.spec.own_sections:  # compiling drops whatever else a user's code builds
        mapped = jax.jit(mapped)
    return jax.device_get(mapped(recipe.data.splits[0], numbers))
