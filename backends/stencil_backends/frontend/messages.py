"""What gt4py's frontend objects to, in the user's names and with a way out."""

import re

from stencil_backends.frontend.flattening import Flat

_EXPLANATIONS = {
    r"Invalid interval range": (
        "Invalid interval range specification: an interval starts at an integer and ends above "
        "it, as in interval(0, 1), interval(1, -1) or interval(-1, None)."
    ),
    r"Intervals must be specified in order": (
        "Intervals must be specified in order of execution: from the bottom up, or from the top "
        "down in a BACKWARD computation."
    ),
    r"Overlapping intervals": (
        "Overlapping intervals detected. To visit a level twice, start another computation."
    ),
    r"non-zero offsets is not supported in IJ": (
        "Assignment to non-zero offsets is not supported in IJ. Shift the other side instead: "
        "`a = b[-1, 0, 0]` for `a[1, 0, 0] = b`."
    ),
    r"Self-assignment with offset": (
        "Self-assignment with offset in I or J is illegal. Assign the value to another name."
    ),
    r"Illegal write and read with horizontal offset detected for \{(.*)\}": (
        r"Illegal write and read with horizontal offset: the loop writes \1 and reads it at an "
        "offset in I or J. Copy it to a temporary before the loop."
    ),
    r"written before being referenced with an offset in a horizontal region: (.*)": (
        r"The region reads \1 at an offset in I or J after the stencil has written it. "
        "Assign the shifted value to a temporary before the region."
    ),
    r"Cannot nest `with`": "Horizontal regions cannot be nested. Write their intersection.",
    r"Expected axis (\w), got (\w)": (
        r"A region's bounds along \1 are counted from \1[0] or \1[-1], not along \2."
    ),
    r"is not after or equal to start": "The region ends before it starts.",
    r"Condition in .* must be boolean": "A condition must be true or false. Compare, as in x != 0.",
    r"must be (an )?integer expression": "An index is not an integer. Convert it with int(...).",
}


def explain(error: Exception, flat: Flat) -> str:
    shown = {flat.spellings[name]: variable.shown for name, variable in flat.variables.items()}
    text = re.sub(r"\w+", lambda word: shown.get(word[0], word[0]), str(error))
    text = re.sub(r"SymbolRef\((.*?)\)", r"\1", text)
    for pattern, explanation in _EXPLANATIONS.items():
        if found := re.search(pattern, text):
            return found.expand(explanation)
    return text if text.endswith(".") else f"gt4py's frontend refuses this statement: {error!r}."
