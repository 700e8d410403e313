"""Random calls of a random stencil: the domain, the values, and where they lie in memory."""

import ast
import zlib
from dataclasses import dataclass
from random import Random

import numpy as np

from oracle.evaluation import Storage
from oracle.expansion import expand
from oracle.generator import CONSTANTS
from oracle.interpreter import MARGIN
from oracle.syntax import called
from stencil_backends.contract.geometry import Box

SPARE = (MARGIN + 2, MARGIN + 2, 8)
"""How far values exist beyond the box. A kernel's arrays get only those that it claims to need."""
_SPECIAL = [0.0, -0.0, 0.5, -1.5, 2.5, 1e30, -1e-30, np.inf, -np.inf, np.nan]


@dataclass(frozen=True)
class Layout:
    order: str
    """The axes, from the largest stride to the smallest. `D` stands for the data dimensions."""
    steps: tuple[int, int, int] = (1, 1, 1)


@dataclass(frozen=True)
class Trial:
    seed: int
    domain: tuple[int, int, int]
    layout: Layout | None
    """`None` gives each array a layout of its own."""
    alias: tuple[str, str, tuple[int, int, int]] | None = None
    """An output, another parameter that is given its array, and how far their origins are apart."""
    split: bool = False
    static: bool = False
    special_values: bool = False
    tight: bool = False
    """Whether an input lacks even those levels of the box that the kernel says it does not read."""


def trials(case, count):
    """Most calls share one of two layouts, since a backend may compile for each."""
    random = Random(case.seed)
    usual = Layout("DKJI")
    steps = tuple(random.choice([1, 1, 1, -1, 2, -3]) for _ in "IJK")
    other = random.choice([None, Layout("IJKD"), Layout("".join(random.sample("IJKD", 4)), steps)])
    alias = random_alias(case, random) if random.random() < 0.5 else None
    for number in range(count):
        sizes = [
            [(5, 7, 9), (3, 4, 6), (6, 7, 8)],
            [(1, 1, 2, 3), (1, 1, 2, 3), (1, 1, 2, 3, 4)],
            [(17, 19, 33, 40, 70), (1, 2, 5, 13), (2, 5, 7, 11)],
            [(1, 4, 8), (9, 16, 21), (1, 3, 17, 19)],
        ][number % 4]
        aliased = alias if number % 3 == 2 else None
        yield Trial(
            seed=random.getrandbits(32),
            domain=tuple(map(random.choice, sizes)),
            layout=usual if aliased or number % 5 not in (1, 3) else other,
            alias=aliased,
            split=not aliased and not case.reads_outputs_sideways and random.random() < 0.25,
            static=random.random() < 0.04,
            special_values=random.random() < 0.2,
            tight=random.random() < 0.5,
        )


def random_alias(case, random):
    """A `while` runs point by point, so what one reads at an offset is not given an alias.

    Nor is what a `for` has in its expressions, which may be evaluated before it or in each pass.
    """
    axes = {p.name: p.axes for p in case.parameters}
    loops = _nodes(expand(case.source, axes, case.arithmetic, CONSTANTS).live, ast.While)
    moved = [call for call in _nodes(loops, ast.Call) if called(call) == "moved"]
    heads = [n.iter for n in _nodes([ast.parse(case.source)], ast.For | ast.comprehension)]
    indirect = _nodes(loops, ast.Subscript | ast.Attribute) + moved + _nodes(heads, ast.BinOp)
    looped, excluded = ({name.id for name in _nodes(n, ast.Name)} for n in (loops, indirect))
    fields = [
        p for p in case.parameters if p.role in ("input", "output") and p.name not in excluded
    ]
    pairs = [
        (a, b)
        for a in fields
        for b in fields
        if a.role == "output"
        and a is not b
        and (a.dtype, a.axes, a.dims) == (b.dtype, b.axes, b.dims)
    ]
    if not pairs:
        return None
    output, other = random.choice(pairs)
    shifted = other.role == "input" and other.name not in looped and random.random() < 0.5
    return output.name, other.name, tuple(random.randint(-1, 1) * shifted for _ in "IJK")


def _nodes(trees, kind):
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, kind)]


def values(trial, parameter, shape):
    """They depend on nothing else, so that a call stays the same while its stencil is shrunk."""
    rng = np.random.default_rng([trial.seed, zlib.crc32(parameter.name.encode())])
    if parameter.kind == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if parameter.kind == "int":
        limits = np.iinfo(parameter.dtype)
        usual, special = rng.integers(-2, 7, shape), [limits.min, limits.max, 0, -1, 100]
    else:
        usual, special = rng.uniform(-2, 3, shape), _SPECIAL
    chosen = rng.random(shape) < 0.15 * trial.special_values
    return np.where(chosen, rng.choice(special, shape), usual).astype(parameter.dtype)


def boxes(trial, origins):
    """The whole domain, or two parts of it as two ranks would compute them.

    `origins` gives each field's origin for a box that starts at a given point of the domain.
    """
    axis = trial.seed % 2
    size = trial.domain[axis]
    if not trial.split or size == 1:
        return [Box(trial.domain, tuple(origins((0, 0, 0)).items()))]
    cut = 1 + trial.seed // 2 % (size - 1)
    return [_part(trial.domain, origins, axis, *span) for span in ((0, cut), (cut, size))]


def _part(domain, origins, axis, start, stop):
    by = [start * (n == axis) for n in range(3)]
    return Box(
        tuple(stop - start if n == axis else size for n, size in enumerate(domain)),
        tuple(origins(by).items()),
        tuple((-by[n], domain[n] - by[n]) for n in (0, 1)),
    )


class Buffer:
    """One array of a call, as the interpreter and as the kernel get it."""

    def __init__(self, trial, parameter, spans):
        """`spans` are the points that the kernel needs along I, J and K, from the box's first."""
        random = Random(f"{trial.seed} {parameter.name}")
        self.axes = parameter.axes
        self.numbers = ["IJK".index(axis) for axis in self.axes]
        extra = random.choice([0, 0, 1])
        self.spans = [
            (max(start - extra, -spare), min(stop + extra, size + spare))
            for (start, stop), size, spare in zip(spans, trial.domain, SPARE, strict=True)
        ]
        shape = [trial.domain[n] + 2 * SPARE[n] for n in self.numbers]
        crop = {n: slice(*(at + SPARE[n] for at in self.spans[n])) for n in self.numbers}
        everything = values(trial, parameter, (*shape, *parameter.dims))
        # A computed level is clamped to the array, so both sides must have the same levels.
        self.wide = everything[(*(crop[n] if n == 2 else slice(None) for n in crop), ...)]
        self.expected = everything[(*crop.values(), ...)]
        layout = trial.layout or Layout(
            "".join(random.sample("IJKD", 4)), tuple(random.choices([1, 1, -1, 2], k=3))
        )
        self.memory, self.place = self._allocate(layout, guard=random.choice([0, 1, 3]))
        self.array = self.place(self.memory)
        self.array[...] = self.expected
        self.before = self.memory.copy()

    def _allocate(self, layout, guard):
        """Memory that is full of guard values, and a function that finds the array in it."""
        shape = self.expected.shape
        labels = self.axes + "D" * (len(shape) - len(self.axes))
        steps = [layout.steps["IJK".index(axis)] if axis != "D" else 1 for axis in labels]
        order = sorted(range(len(shape)), key=lambda n: layout.order.index(labels[n]))
        sizes = [(n - 1) * abs(step) + 1 for n, step in zip(shape, steps, strict=True)]
        memory = np.full([sizes[n] + 2 * guard for n in order], 77, self.expected.dtype)

        def place(memory):
            inside = memory.transpose(np.argsort(order))[
                tuple(slice(guard, guard + n) for n in sizes)
            ]
            return inside[tuple(slice(None, None, step) for step in steps)]

        return memory, place

    def origin(self, shift):
        return tuple(shift[n] - self.spans[n][0] if n in self.numbers else 0 for n in range(3))

    def storage(self, shift):
        origin = [self.origin(shift)[n] if n == 2 else SPARE[n] + shift[n] for n in self.numbers]
        return Storage(self.wide, self.axes, tuple(origin))

    def guards_hold(self):
        after = self.memory.copy()
        self.place(after)[...] = self.place(self.before)
        return after.tobytes() == self.before.tobytes()
