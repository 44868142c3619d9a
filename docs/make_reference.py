"""Write reference.md from the public API's signatures and docstrings.

Run as `python -m docs.make_reference`.
"""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import difftex as dt

PAGE = Path(__file__).with_name("reference.md")
PREFACE = """\
# API reference

Every public name. `python -m docs.make_reference` writes this page from the docstrings. In a shape,
`*name` stands for any number of axes, and `#` marks those that broadcast.
"""


def reference() -> str:
    packages = [dt, *(getattr(dt, name) for name in dir(dt) if name not in dt.__all__)]
    index = "\n".join(f"| `{each.__name__}` | {_links(each)} |" for each in packages)
    sections = [part for package in packages for part in _package(package)]
    return "\n\n".join([f"{PREFACE}\n| Package | Names |\n|---|---|\n{index}", *sections]) + "\n"


def _links(package: ModuleType) -> str:
    prefix = package.__name__.replace(".", "")
    names = package.__all__
    anchors = [prefix + name.lower() for name in names]
    # A heading that differs from an earlier one only in case is numbered.
    anchors = [anchor + "-1" * (anchor in anchors[:i]) for i, anchor in enumerate(anchors)]
    return ", ".join(f"[{name}](#{anchor})" for name, anchor in zip(names, anchors, strict=True))


def _package(package: ModuleType) -> Iterator[str]:
    yield f"## {package.__name__}"
    yield (package.__doc__ or "").partition("\n")[0]
    for name in package.__all__:
        # From the source, where the annotations stand as they were written.
        (node,) = ast.parse(inspect.getsource(getattr(package, name))).body
        yield f"### {package.__name__}.{name}"
        yield from _definition(node, name)


def _definition(node: ast.AST, name: str) -> Iterator[str]:
    if isinstance(node, ast.FunctionDef):
        yield _signature(node, name)
        yield from _prose(ast.get_docstring(node) or "")
    if isinstance(node, ast.ClassDef):
        methods = {each.name: each for each in node.body if isinstance(each, ast.FunctionDef)}
        lines = (ast.unparse(each) for each in node.body if isinstance(each, ast.AnnAssign))
        fields = [line.partition(" = field(")[0] for line in lines if not line.startswith("_")]
        if "__init__" in methods:
            yield _signature(methods["__init__"], name)
        elif fields:
            yield _code("\n    ".join([f"class {name}:", *fields]))
        yield from _prose(ast.get_docstring(node) or "")
        for method in (each for each in methods if not each.startswith("_")):
            yield from _definition(methods[method], f"{name}.{method}")


def _signature(node: ast.FunctionDef, name: str) -> str:
    result = ast.unparse(node.returns) if node.returns else "None"
    if "property" in map(ast.unparse, node.decorator_list):
        return _code(f"{name}: {result}")
    text = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args))
    arguments = re.split(r", (?=\*|\w+: )", text.replace("=", " = "))
    arrow = f" -> {result}" * (node.name != "__init__")
    line = f"{name}({', '.join(arguments)}){arrow}"
    listed = "".join(f"    {argument},\n" for argument in arguments)
    return _code(line if len(line) <= 100 else f"{name}(\n{listed}){arrow}")


def _prose(docstring: str) -> Iterator[str]:
    """Google-style sections become lists, and what else is indented becomes code."""
    for paragraph in filter(None, docstring.split("\n\n")):
        heading, _, rest = paragraph.partition("\n")
        body = textwrap.dedent(rest)
        if heading in ("Args:", "Attributes:", "Raises:"):
            entries = (" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", body))
            label = "Raises " * (heading == "Raises:")
            yield "\n".join("- {}`{}`: {}".format(label, *e.split(": ", 1)) for e in entries)
        elif heading == "Returns:":
            yield f"Returns: {body}"
        elif heading == "Example:":
            yield _code(body)
        else:
            yield _code(textwrap.dedent(paragraph)) if heading.startswith(" ") else paragraph


def _code(text: str) -> str:
    return f"```py\n{text}\n```"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
