"""The `python` blocks of each page run, in order, as one script. Its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
TEXTS = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}


def script_of(text):
    """The page with all but its code blanked, so that tracebacks have the page's line numbers."""
    lines, inside = [], False
    for line in text.splitlines():
        fence = line.startswith("```")
        lines.append(line if inside and not fence else "")
        if fence:
            inside = line.strip() == "```python"
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("name", [name for name, text in TEXTS.items() if script_of(text).strip()])
def test_the_code_runs(name, tmp_path, monkeypatch):
    code = script_of(TEXTS[name])
    if re.search(r"^import torch", code, re.MULTILINE):
        pytest.importorskip("torch")
    script = tmp_path / f"{name}.py"
    script.write_text(code, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files(name):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", TEXTS[name], flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


@pytest.mark.parametrize("name", ["architecture.md", "CONTRIBUTING.md"])
def test_the_files_that_a_newcomer_is_sent_to_exist(name):
    roots = (ROOT, ROOT / "stencil_dsl", ROOT / "backends" / "stencil_backends")
    paths = re.findall(r"`(\w+/[\w/.]*)`", TEXTS[name])
    assert len(paths) > 10
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
