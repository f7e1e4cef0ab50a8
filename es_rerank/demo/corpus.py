"""The docstrings of this Python's standard library. They are parsed, never imported."""

import ast
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

_LEFT_OUT = {"distutils", "encodings", "idlelib", "lib2to3", "tkinter", "turtle", "turtledemo"}
_MIN_WORDS = 6


def docstrings() -> Iterator[dict[str, str]]:
    root = Path(sysconfig.get_path("stdlib"))
    for top in sorted(sys.stdlib_module_names - _LEFT_OUT):
        for path in sorted([*root.glob(f"{top}.py"), *root.glob(f"{top}/**/*.py")]):
            parts = path.relative_to(root).with_suffix("").parts
            module = ".".join(parts).removesuffix(".__init__")
            if not top.startswith("_") and not {"test", "tests"} & set(parts):
                with warnings.catch_warnings(action="ignore"):
                    tree = ast.parse(path.read_bytes())
                for name, text in _documented(tree, module):
                    yield {"title": name, "text": text, "module": top}


def _documented(
    node: ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef, name: str
) -> Iterator[tuple[str, str]]:
    words = (ast.get_docstring(node) or "").split()
    if len(words) >= _MIN_WORDS:
        yield name, " ".join(words)
    if isinstance(node, ast.Module | ast.ClassDef):
        for child in node.body:
            if isinstance(
                child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
            ) and not child.name.startswith("_"):
                yield from _documented(child, f"{name}.{child.name}")
