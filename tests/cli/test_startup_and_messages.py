import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from commands import COMMANDS

from octnnunet.cli.messages import reporting


def output_of(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout


def test_no_command_imports_a_library_before_it_has_parsed():
    modules = ", ".join(command.module for command in COMMANDS.values())
    loaded = output_of(f"import sys, {modules}; print(*sys.modules)").split()
    assert not {"numpy", "pydantic", "rich", "SimpleITK", "torch"} & set(loaded)


def test_lazy_imports_are_resolved_beyond_the_garbage_collector():
    program = """
import gc, sys
from octnnunet.cli.startup import resolve_lazy_imports
lazy from fractions import Fraction
print("fractions" in sys.modules)
resolve_lazy_imports(globals())
print("fractions" in sys.modules, gc.isenabled(), any(item is Fraction for item in gc.get_objects()))
"""
    assert output_of(program).split() == ["False", "True", "True", "False"]


def fill_gpu():
    raise torch.OutOfMemoryError("whatever it says")


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: np.empty(1 << 50),
        lambda: torch.empty(1 << 50),
        lambda: sitk.Image([1 << 16] * 3, sitk.sitkFloat64),
        fill_gpu,
    ],
    ids=["numpy", "torch", "ITK", "GPU"],
)
def test_each_librarys_lack_of_memory_gets_a_message(allocate, capsys):
    with pytest.raises(SystemExit), reporting():
        allocate()
    assert "error: Out of memory" in capsys.readouterr().err


def test_a_bug_keeps_its_traceback():
    with pytest.raises(RuntimeError), reporting():
        torch.ones(2) + torch.ones(3)
