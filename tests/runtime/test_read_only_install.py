import os
import runpy
import tempfile

import numba
import pytest

from octnnunet.runtime.scratch import scratch_folder


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The system's temporary folder."""
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    scratch_folder.cache_clear()
    yield tmp_path / "temporary"
    scratch_folder.cache_clear()


def test_kernels_are_kept_in_a_temporary_folder_if_nothing_else_can_be_written(temporary, tmp_path, monkeypatch):
    for name in "__pycache__", "home":
        (tmp_path / name).write_text("a file, where not even root can make a folder")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    source = tmp_path / "kernels.py"
    source.write_text("from octnnunet.octree.jit import kernel\n@kernel\ndef double(x):\n    return 2 * x\n")
    assert runpy.run_path(str(source))["double"](21) == 42
    assert list(temporary.glob(f"octnnunet-{os.getuid()}/numba/*/*.nbi"))


@pytest.mark.parametrize("kind", ["shared", "link", "file"])
def test_a_folder_that_others_could_write_is_not_used(temporary, tmp_path, kind):
    taken = temporary / f"octnnunet-{os.getuid()}"
    if kind == "shared":
        taken.mkdir()
        taken.chmod(0o777)
    elif kind == "link":
        taken.symlink_to(tmp_path)
    else:
        taken.touch()
    assert scratch_folder() != taken and scratch_folder().stat().st_mode & 0o777 == 0o700
