import pytest

from tests.isaacgym.support import write_interpreter


@pytest.fixture
def worker_python(tmp_path, monkeypatch):
    """Names, in the environment, a Python that has the stand-in."""
    python = write_interpreter(tmp_path)
    monkeypatch.setenv("SAPG_ISAACGYM_PYTHON", str(python))
    return python
