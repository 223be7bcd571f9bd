"""The public API is a promise. After adding to it, run this file to pin what is new."""

import doctest
import inspect
import re
from pathlib import Path

import pytest
import typer

import jaxstop
from jaxstop import llm, ojt, runtime
from jaxstop.cli import app

PINNED = Path(__file__).parent / "api.txt"
MANUAL = (Path(__file__).parent.parent / "docs" / "api.md").read_text(encoding="utf-8")
DOCUMENTED = set(re.findall(r"[`.](\w+)", MANUAL))


def arguments(name, function):
    """A line for each argument, with its place, so that a new optional one breaks no line."""
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    yield f"{name}() needs {sum(p.default is p.empty for p in given)}"
    for place, each in enumerate(given):
        where = place if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.description
        default = getattr(each.default, "__name__", repr(each.default))
        yield f"{name}({where}: {each.name}{'' if each.default is each.empty else f'={default}'})"


def members(cls):
    """With its fields, and the attributes that `__init__` sets."""
    own = vars(cls)
    written = "__init__" in own and own["__init__"].__code__.co_filename.endswith(".py")
    source = inspect.getsource(own["__init__"]) if written else ""
    assigned = " ".join(line.partition(" = ")[0] for line in source.splitlines() if " = " in line)
    return {*own, *inspect.get_annotations(cls), *re.findall(r"self\.(\w+)", assigned)}


def describe(name, thing):
    yield name
    ours = [c for c in getattr(thing, "__mro__", ()) if c.__module__.startswith("jaxstop")]
    if ours and issubclass(thing, Exception | int):
        yield from (
            f"{name}.{key} = {x.value}" for key, x in getattr(thing, "__members__", {}).items()
        )
        return
    if callable(thing) and (not ours or f"`{thing.__name__}(" in MANUAL):
        yield from arguments(name, thing)
    for member in {key for cls in ours for key in members(cls)} & DOCUMENTED:
        value = getattr(thing, member, None)
        yield f"{name}.{member}"
        if callable(value) and not inspect.isclass(value):
            yield from arguments(f"{name}.{member}", value)


def public_api():
    for module in (jaxstop, llm, ojt, runtime):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for name, command in typer.main.get_command(app).commands.items():
        yield f"$ {name} needs {[flag.opts[0] for flag in command.params if flag.required]}"
        for flag in command.params:
            kind = f"{flag.nargs}{'…' * flag.multiple} = {None if flag.required else flag.default}"
            yield from (f"$ {name} {option} takes {kind}" for option in flag.opts)


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def test_nothing_promised_has_changed():
    assert sorted(pinned() - set(public_api())) == []


def test_everything_public_is_pinned():
    assert sorted(set(public_api()) - pinned()) == []


def test_documented_attributes_are_pinned():
    assert {"jaxstop.runtime.Batch.running", "jaxstop.runtime.Run.stopped"} <= pinned()


PUBLIC = {
    name: getattr(module, name)
    for module in (jaxstop, llm, ojt, runtime)
    for name in module.__all__
}


@pytest.mark.parametrize("name", [name for name, x in PUBLIC.items() if callable(x)])
def test_a_docstring_covers_every_argument_and_its_example_runs(name):
    thing, text = PUBLIC[name], inspect.getdoc(PUBLIC[name])
    is_class = inspect.isclass(thing)
    if not is_class or (f"`{name}(" in MANUAL and "Args:" in text):
        signature = inspect.signature(thing)
        assert [each for each in signature.parameters if f"\n    {each}: " not in text] == []
        assert is_class or signature.return_annotation is None or "Returns:" in text
    scope = dict(vars(inspect.getmodule(inspect.unwrap(thing))))
    example = doctest.DocTestParser().get_doctest(text, scope, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0


if __name__ == "__main__":
    PINNED.write_text("\n".join(sorted(pinned() | set(public_api()))) + "\n", encoding="utf-8")
