"""docs/api.md names everything that is public, with its real parameters."""

import inspect
import re
from pathlib import Path

import stencil_dsl
from stencil_dsl import operators
from stencil_dsl.autodiff import Differentiable

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")


def test_every_public_name_is_listed():
    assert {*stencil_dsl.__all__, *operators.__all__} - set(re.findall(r"`(\w+)", PAGE)) == set()


def test_signatures_have_the_real_parameters():
    owners = {
        "": stencil_dsl,
        "Indices.": stencil_dsl.Indices,
        "field.": stencil_dsl.Field,
        "s.": stencil_dsl.Stencil,
        "static.": stencil_dsl.StaticStencil,
        "f.": Differentiable,
    }
    listed = re.findall(r"^\| `(\w+\.)?(\w+)\(([^`]+)\)`", PAGE, re.MULTILINE)
    # Two of these are calls of an object, and `stencil` takes its arguments in several forms.
    checked = [row for row in listed if row[0] in owners and row[1] not in ("s", "f", "stencil")]
    assert checked
    for owner, name, text in checked:
        holder = operators if name in operators.__all__ else owners[owner]
        real = inspect.signature(getattr(holder, name)).parameters
        shown = re.findall(r"(?:^|, )\**(\w+)", text)
        assert shown == [each for each in real if each != "self"], name
