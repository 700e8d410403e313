"""Random stencils that are sweeps alone, whose temporaries never leave their column."""

import itertools

from stencil_dsl import function_from_source

CUTS = ([], [1], [1], [-1], [1, -1], [1, -1], [2], [-2], [1, 2], [2, -2], [1, -2], [2, -1])
TYPES = {"s": "np.float64", "t": "np.float64", "u": "np.float32"}


def random_sweeps(rng):
    """A definition of `a` and `out`, and its text. Few reads find a level unassigned."""
    lines, complete = ["def sweeps(a: Field[float], out: Field[float]):"], []
    for _ in range(rng.choice([1, 1, 2, 2, 3])):
        order, behind = rng.choice([("FORWARD", -1), ("BACKWARD", 1)])
        names, ends = rng.sample(list(TYPES), rng.randint(1, 2)), [0, *rng.choice(CUTS), None]
        reads = [(name, rng.choice([0, 0, 1, -1])) for name in complete]
        lines.append(f"    with computation({order}):")
        for number, span in enumerate([*itertools.pairwise(ends)][::-behind]):
            lines.append(f"        with interval{span}:")
            own = reads + [(name, behind * rng.choice([1] * 9 + [2])) for name in names if number]
            for name in [*names, "out"]:
                terms = [f"{n}[0, 0, {k}]" for n, k in own if rng.random() < 0.8]
                value = " + 0.5 * ".join([rng.choice(["a", "out"]), *terms])
                lines.append(f"            {name} = {TYPES.get(name, 'np.float64')}({value})")
                if rng.random() < 0.1:
                    lines.append(f"            if a > 0.5: {name} = -{name}")
                own.append((name, 0))
        complete = [*dict.fromkeys(complete + names)]
    return function_from_source(text := "\n".join(lines)), text
