"""A program that was written for the release keeps working."""

import inspect
import pydoc

import pytest

import stencil_dsl
from promises import interface, samples
from stencil_dsl import Parameter, build_config, record, stencil
from stencil_dsl._cli.main import _parser

LINES = (samples.RELEASED / "interface.txt").read_text().splitlines()


def listed(kind):
    return [line.removeprefix(f"{kind} ") for line in LINES if line.startswith(f"{kind} ")]


def parsed(text):
    return inspect.signature(eval(f"lambda {text[1:-1]}: None", {"Flat": stencil_dsl.Flat}))


def accepts_all_calls(new, old):
    """Whether every call that `old` takes means the same to `new`."""

    def positional(signature):
        return [p for p in signature.parameters.values() if p.kind <= p.VAR_POSITIONAL]

    now = new.parameters
    kept = positional(new)[: len(positional(old))] == positional(old) and all(
        name in now and p.default == now[name].default and _is_as_open(now[name], p)
        for name, p in old.parameters.items()
    )
    added = [p for name, p in now.items() if name not in old.parameters]
    return kept and all(
        p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in added
    )


def _is_as_open(new, old):
    return new.kind == old.kind or (old.kind, new.kind) == (
        old.KEYWORD_ONLY,
        old.POSITIONAL_OR_KEYWORD,
    )


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        ("(a, b=1, e=0, *, c=2, d=3, **more)", True),
        ("(a, b=1, c=2)", True),
        ("(a, b=2, *, c=2)", False),
        ("(a, b, *, c=2)", False),
        ("(x, b=1, *, c=2)", False),
        ("(a, e=0, b=1, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(a, /, b=1, *, c=2)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=2, d)", False),
    ],
)
def test_what_counts_as_compatible(new, verdict):
    assert accepts_all_calls(parsed(new), parsed("(a, b=1, *, c=2)")) == verdict


def test_names_are_still_there():
    for name in listed("name"):
        interface.find(name)


def test_signatures_accept_the_released_calls():
    for line in listed("call"):
        line = line.replace("program.run(steps=1)", "program.run(steps=None)")  # see the next test
        name = line.partition("(")[0]
        today = interface.signature(interface.find(name))
        assert accepts_all_calls(today, parsed(line.removeprefix(name))), f"{line} is now {today}"


def test_a_run_makes_one_step_by_default():
    count = Parameter(0)
    with record() as program:
        count.set(count + 1)
    program.run()
    assert count.value == 1


def test_the_forms_of_stencil_that_its_signature_does_not_show():
    definition, backend = samples.double.__wrapped__, build_config.backend
    for made in (
        stencil(definition, backend, name="f"),
        stencil(definition=definition, backend=backend, name="f"),
        stencil(backend, name="f")(definition),
        stencil(backend=backend, name="f")(definition),
    ):
        assert repr(made) == f"<Stencil 'f' on {backend!r}>"


def test_settings_keep_their_defaults():
    for name, default in (line.split("=") for line in listed("setting")):
        value = getattr(build_config, name)
        assert str(getattr(value, "__name__", value)) == default, name
        with build_config.override(**{name: value}):
            pass


def test_backends_and_options_are_accepted():
    options = eval(f"dict({', '.join(listed('option'))})")
    for backend in listed("backend"):
        with build_config.override(backend=backend, backend_opts=options):
            assert build_config.backend == backend
    with pytest.raises(ValueError, match="no option"):
        build_config.backend_opts = {"unheard_of": True}


def test_the_command_line_takes_what_it_took():
    old, new = set(listed("command")), set(interface.command_lines(_parser()))
    assert old - new == set()
    new_commands = tuple(f"{line} " for line in new - old if line.islower() and " -" not in line)
    demands = [line for line in new - old if line.endswith(" required")]
    assert [line for line in demands if not line.startswith(new_commands)] == []


def test_help_shows_classes_and_inspect_finds_functions():
    page = pydoc.render_doc(stencil_dsl.Field)
    assert "Values on one of a grid's index spaces" in page and "Fill the definition" in page
    for function in (stencil_dsl.dot, stencil_dsl.Field.set, stencil_dsl.Indices.regular):
        assert f"def {function.__name__}(" in inspect.getsource(function)
