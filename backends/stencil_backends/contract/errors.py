"""What can go wrong in a build, and where in the user's code."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple


class CompilationError(Exception):
    """A stencil could not be built. The message shows the user's file, line and source text."""


class StencilWarning(UserWarning):
    """A stencil is valid, but probably does not say what its author meant."""


ABANDONED = "A second Ctrl-C ended a loop or a host_call, so its results are incomplete."
"""The text of such a `KeyboardInterrupt`. A subclass would not end Python as Ctrl-C does."""


@dataclass(frozen=True)
class Site:
    """A statement, named so that moving its file or editing a comment does not change the name.

    `Definition.locate` turns it into a file and a line.
    """

    text: str = ""
    """The statement as the user wrote it, normalised and on one line."""
    chain: tuple[tuple[int, int], ...] = ()
    """(function, line of its normalised source): the calls that led here, then the statement."""


class Notice(NamedTuple):
    """A warning about a statement. It is stored with the cache entry."""

    message: str
    site: Site = Site()


class SourceError(Exception):
    """A mistake in a definition, found by a pass. It reaches the user as a `CompilationError`."""

    def __init__(self, message: str, site: Site, other: Site | None = None) -> None:
        """`other` is a second statement that the message speaks of."""
        super().__init__(message, site, other)
        self.message, self.site, self.other = message, site, other

    def __str__(self) -> str:
        return self.message

    def where(self, locate: Callable[[Site], str]) -> str:
        return "\n".join(locate(site) for site in (self.site, self.other) if site is not None)


def spelt_alike(name: str, known: Iterable[str]) -> str | None:
    """The known name that `name` is likeliest to be a misspelling of, if any is close."""
    import difflib

    folded = {each.casefold(): each for each in known}
    return next(map(folded.get, difflib.get_close_matches(name.casefold(), folded, 1)), None)
