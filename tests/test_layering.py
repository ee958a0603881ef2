"""A package imports only from the rows below its own."""

import ast
from pathlib import Path

import haarvest

ROWS = [
    ["errors"],
    ["files", "parallel"],
    ["jit", "backups"],
    ["boxes", "simd", "stock"],
    ["imaging"],
    ["cascade", "boosting"],
    ["datasets", "skin"],
    ["detection"],
    ["evaluation"],
    ["training", "video", "ensemble"],
    ["reports"],
    ["studio", "opencv"],
    ["cli"],
]
RANKS = {name: rank for rank, row in enumerate(ROWS) for name in row}
ROOT = Path(haarvest.__file__).parent


def list_imports():
    """Yield (file, imported module) for every import statement, lazy or not."""
    for path in ROOT.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom | ast.Import):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                yield from ((path.relative_to(ROOT), name) for name in names)


def test_imports_point_down():
    violations = []
    for path, name in list_imports():
        importer = path.parts[0].removesuffix(".py")
        if name.startswith("haarvest.") and not importer.startswith("__"):
            imported = name.split(".")[1]
            if imported != importer and RANKS[imported] >= RANKS[importer]:
                violations.append(f"{path} imports {name}")
    assert violations == []


def test_only_simd_imports_llvm_and_nothing_imports_opencv():
    users = {(str(path), name.split(".")[0]) for path, name in list_imports()}
    assert {user for user in users if user[1] in ("llvmlite", "cv2")} == {("simd.py", "llvmlite")}


def test_every_public_name_resolves():
    assert all(getattr(haarvest, name).__name__ == name for name in haarvest.__all__)
