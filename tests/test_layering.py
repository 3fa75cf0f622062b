import ast
from pathlib import Path

import octnnunet

ORDER = [
    "errors", "runtime", "octree", "nn", "textfiles", "imaging", "data", "schema", "transform", "evaluation",
    "inference", "planning", "preprocessing", "training", "statistics", "reporting", "comparison", "fidelity", "study",
    "demo", "cli",
]  # fmt: skip


def test_each_folder_imports_only_from_those_before_it():
    root = Path(octnnunet.__file__).parent
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = ORDER.index(path.relative_to(root).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("octnnunet."):
                assert ORDER.index(node.module.split(".")[1]) <= own, f"{path} imports {node.module}"
