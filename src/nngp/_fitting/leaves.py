"""The numbers inside a model: their names, how they were declared, and which are held fixed."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax

from nngp._kernels.kernel import OnColumns
from nngp._model import Movement
from nngp._runtime import library


class Leaf(NamedTuple):
    value: Any
    names: tuple[str, ...] = ()  # The fields that lead to it.
    learnable: bool = True
    movement: Movement | None = None  # None if it was not declared.
    columns: tuple | None = None  # Those of x that its kernel reads, if not all.

    def label(self) -> str:
        """Its name, as `fixed` takes it."""
        return ".".join([*_sides(self.names), self.names[-1]])


def as_floats(model: Any) -> Any:
    """Each learnable leaf as an array: a kernel may hold floats, which autodiff skips."""
    values = [
        library(value).asarray(value, float) if learnable else value
        for value, _, learnable, *_ in leaves_of(model)
    ]
    return jax.tree.unflatten(jax.tree.structure(model), values)


def leaves_of(model: Any) -> list[Leaf]:
    """In the order of `jax.tree.leaves`."""
    return list(_walk(Leaf(model)))


def _walk(node: Leaf) -> Iterator[Leaf]:
    parent, columns = node.value, node.columns
    if isinstance(parent, OnColumns):
        columns = tuple(columns[i] if columns and type(i) is int else i for i in parent._places)
    fields = dataclasses.fields(parent) if dataclasses.is_dataclass(parent) else ()
    declared = {f.name: f.metadata["movement"] for f in fields if "movement" in f.metadata}
    for path, value in jax.tree.leaves_with_path(parent, is_leaf=lambda v: v is not parent):
        if not path:
            is_real = isinstance(value, float) or eqx.is_inexact_array(value)
            yield node._replace(learnable=node.learnable and is_real)
        elif (name := getattr(path[0], "name", None)) is None:
            yield from _walk(node._replace(value=value))
        else:
            learnable = node.learnable and declared.get(name, True) is not None
            yield from _walk(
                Leaf(value, (*node.names, name), learnable, declared.get(name), columns)
            )


def are_free(leaves: list[Leaf], fixed: Sequence[str]) -> list[bool]:
    patterns = [fixed] if isinstance(fixed, str) else list(fixed)
    hits = [{p for p in patterns if leaf.learnable and _matches(p, leaf.names)} for leaf in leaves]
    if unmatched := set(patterns).difference(*hits):
        known = {leaf.label() for leaf in leaves if leaf.learnable}
        raise ValueError(f"fixed names {sorted(unmatched)}, but the model has {sorted(known)}.")
    return [leaf.learnable and not hit for leaf, hit in zip(leaves, hits, strict=True)]


def _sides(names: Sequence[str]) -> list[str]:
    return [name for name in names if name in ("left", "right")]


def _matches(pattern: str, names: Sequence[str]) -> bool:
    """The parts lie along the path in order, and their sides count from the outermost sum."""
    parts, remaining = pattern.split("."), iter(names)
    sides = _sides(parts)
    return all(part in remaining for part in parts) and _sides(names)[: len(sides)] == sides


def moved(origin: Any, step: Any, signed: Any, unit: Any = 1.0) -> Any:
    """A real number moves by units. A scale moves by factors, and so keeps its sign or its zero."""
    xp = library(origin, step)
    return xp.where(signed, origin + unit * step, origin * xp.exp(xp.where(signed, 0.0, step)))
