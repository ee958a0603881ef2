"""The manual's examples run, its links resolve, and the API reference covers the public names."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted(page for pattern in ("*.md", "docs/*.md", "src/haarvest/models/*.md") for page in ROOT.glob(pattern))


def list_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in list_examples(page):
        exec(compile(example, page, "exec"), namespace)


def test_links_resolve():
    broken = []
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_source_files_that_the_manual_names_exist():
    names = {name for page in ROOT.glob("docs/*.md") for name in re.findall(r"`([\w/]+\.py)`", page.read_text("utf-8"))}
    assert "scan/reference.py" in names
    assert [name for name in names if not any((root / name).exists() for root in (ROOT, ROOT / "src/haarvest"))] == []


def test_the_api_reference_documents_every_lazily_imported_name(tmp_path):
    variables = f"BIN={Path(sys.executable).parent}", f"API_DIRECTORY={tmp_path}"
    result = subprocess.run(
        ["make", "--old-file=install", "docs", *variables], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "Warn" not in result.stderr
    pages = {".".join(path.relative_to(tmp_path).with_suffix("").parts): path for path in tmp_path.rglob("*.html")}
    del pages["index"]
    for module_name, path in pages.items():
        documented = re.findall(r'<section id="(\w+)"', path.read_text("utf-8"))
        assert set(getattr(importlib.import_module(module_name), "__all__", ())) <= set(documented), module_name
    assert "The totals of" in pages["haarvest.batch"].read_text("utf-8")
    assert 'id="Detector.detect"' in pages["haarvest"].read_text("utf-8")
