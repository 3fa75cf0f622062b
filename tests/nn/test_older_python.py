"""Trees and operators also run on GPU machines that have only Python 3.12, so nothing they import may need more."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[2]
ENTRY_POINTS = ["octnnunet.octree", "octnnunet.nn", "octnnunet.nn.cuda", "tools.benchmark_cuda"]


def files_of(module):
    """The project's files that importing `module` runs: its own, and those of the packages around it."""
    path = ROOT
    for part in module.split("."):
        path /= part
        yield from (file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file())


def imports_in(path):
    """Every import statement of a file, those inside functions too."""
    return [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Import | ast.ImportFrom)]


def modules_named(statement):
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    assert statement.level == 0, "relative imports are not followed"
    return [f"{statement.module}.{alias.name}" for alias in statement.names]  # a name may be a submodule


def reachable_files():
    found = set()
    waiting = list(ENTRY_POINTS)
    while waiting:
        for path in set(files_of(waiting.pop())) - found:
            found.add(path)
            for statement in imports_in(path):
                waiting += modules_named(statement)
    return found


def test_following_imports_finds_indirect_and_late_ones_but_not_the_whole_package():
    found = {path.relative_to(ROOT).as_posix() for path in reachable_files()}
    assert {"octnnunet/__init__.py", "octnnunet/runtime/atomic.py", "octnnunet/nn/cuda/stencils.py"} <= found
    assert "tools/check_cuda.py" in found
    assert "octnnunet/imaging/__init__.py" not in found


def test_all_that_trees_and_operators_import_is_python_3_12():
    for path in sorted(reachable_files()):
        ast.parse(path.read_bytes(), path, feature_version=(3, 12))
        assert not any(statement.is_lazy for statement in imports_in(path)), f"{path} has a lazy import"
