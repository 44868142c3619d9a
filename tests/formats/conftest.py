import os
import subprocess

import pytest

import difftex as dt


@pytest.fixture
def load(tmp_path):
    """`dt.load` on a file's content."""

    def load(content):
        (tmp_path / "file").write_bytes(content)
        return dt.load(tmp_path / "file")

    return load


@pytest.fixture
def ktx():
    """Runs Khronos's tool, which must succeed."""
    if "DIFFTEX_KTX" not in os.environ:
        pytest.skip("DIFFTEX_KTX does not name Khronos's ktx tool, which .ci/ktx installs")

    def run(*arguments):
        done = subprocess.run([os.environ["DIFFTEX_KTX"], *arguments], capture_output=True)
        assert done.returncode == 0, (arguments, done.stdout, done.stderr)

    return run
