"""Fail if a page of the manual shows a function or class without a sentence, or without an example that uses it."""

import ast
import json
import sys
from pathlib import Path

problems, count = [], 0
for path in sorted(Path("nbs").rglob("[0-9]*.ipynb")):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    sources = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    shown = [node for text in sources if text.startswith("#| export\n") for node in ast.parse(text).body]
    examples = [ast.parse(text) for text in sources if not text.startswith(("#| export", "#| hide"))]
    used = {node.id for tree in examples for node in ast.walk(tree) if isinstance(node, ast.Name)}
    for node in shown:
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
            count += 1
            if not ast.get_docstring(node):
                problems.append(f"{path}: {node.name} has no docstring.")
            if node.name not in used:
                problems.append(f"{path}: no example uses {node.name}. Add one, or start the name with an underscore.")
if problems or not count:
    sys.exit("\n".join(problems) or "Found no definitions in nbs/.")
print(f"{count} functions and classes, each with a sentence and an example.")
