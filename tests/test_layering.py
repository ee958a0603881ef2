"""A package imports only from the rows below its own, and so do the parts of the larger packages."""

import ast
import graphlib
import itertools
from collections import defaultdict
from pathlib import Path

import haarvest

ROWS = {
    "haarvest": [
        ["errors", "text", "flat"],
        ["files", "parallel", "progress"],
        ["jit", "overwrite"],
        ["entries"],
        ["geometry"],
        ["detections", "stock"],
        ["imaging"],
        ["cascade", "boosting"],
        ["datasets", "video", "skin"],
        ["scan"],
        ["detection"],
        ["batch"],
        ["tracking", "ensemble", "evaluation"],
        ["training"],
        ["redaction", "export", "reports"],
        ["studio", "opencv"],
        ["cli"],
    ],
    "haarvest.scan": [
        ["layout", "structs", "memory", "reference"],
        ["hits", "plan", "interfaces", "levels"],
        ["programs", "survivors"],
        ["sections", "tiles"],
        ["evaluators", "scanner"],
        ["pyramid", "windows"],
    ],
    "haarvest.training": [
        ["options", "progress"],
        ["data", "trainer", "checkpoint", "estimate"],
        ["classic", "native"],
        ["verifier"],
        ["train"],
    ],
}
# Documented names whose code lives higher up. These imports are lazy.
UPWARD_IMPORTS = {
    ("haarvest.cascade.model", "haarvest.cascade.files"),
    ("haarvest.detection.detector", "haarvest.batch.images"),
    ("haarvest.video.__init__", "haarvest.redaction.redactor"),
}
ROOT = Path(haarvest.__file__).parent


def list_imports():
    """Yield (importing module, imported module) for every import statement, lazy or not."""
    for path in ROOT.rglob("*.py"):
        importer = ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom | ast.Import):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                yield from ((importer, name) for name in names)


def list_sibling_imports():
    """Yield (package, importing part, imported part, importing module) at the level where two modules diverge."""
    for importer, imported in set(list_imports()) - UPWARD_IMPORTS:
        source, target = importer.split("."), imported.split(".")
        shared = [a for a, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(source, target, strict=False))]
        if shared and len(shared) < len(target) and source[len(shared)] != "__init__":
            yield ".".join(shared), source[len(shared)], target[len(shared)], importer


def test_imports_point_down():
    ranks = {(package, name): i for package, rows in ROWS.items() for i, row in enumerate(rows) for name in row}
    violations = [
        f"{importer} imports {package}.{target}"
        for package, source, target, importer in list_sibling_imports()
        if package in ROWS and ranks[package, target] >= ranks[package, source]
    ]
    assert sorted(violations) == []


def test_the_parts_of_every_package_form_no_cycle():
    graph = defaultdict(set)
    for package, source, target, _ in list_sibling_imports():
        graph[f"{package}.{source}"].add(f"{package}.{target}")
    assert "haarvest.scan.evaluators.haar" in list(graphlib.TopologicalSorter(graph).static_order())


def test_only_jit_imports_llvm_and_only_the_drop_in_imports_opencv():
    users = {(importer.split(".")[1], name.split(".")[0]) for importer, name in list_imports()}
    assert {user for user in users if user[1] in ("llvmlite", "cv2")} <= {("jit", "llvmlite"), ("opencv", "cv2")}


def test_every_public_name_resolves():
    assert all(getattr(haarvest, name).__name__ == name for name in haarvest.__all__)
