import re
import sys

import pytest
import torch

from sapg_torchrl.envs import PlanarHandEnv
from tests.isaacgym.support import write_interpreter


@pytest.fixture(autouse=True)
def _no_isaac_gym(monkeypatch):
    monkeypatch.delenv("SAPG_ISAACGYM_PYTHON", raising=False)


def statuses(report):
    rows = [line for line in report.splitlines() if not line.startswith(" ")]
    return {row[8:19].strip(): row[:8].strip() for row in rows}


def failing_report(sapg, capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        sapg("doctor", *arguments)
    assert stop.value.code == 2
    return capsys.readouterr().out


def test_what_is_missing_has_a_remedy_and_is_no_failure(sapg, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    for module in ("brax", "mjlab", "ray", "isaaclab"):
        monkeypatch.setitem(sys.modules, module, None)
    report = sapg("doctor", "device=cpu").out
    found = statuses(report)
    assert {found[name] for name in ("Device", "Planar", "Gymnasium")} == {"ok"}
    missing = ("Compiler", "Brax", "mjlab", "Ray", "Isaac Lab", "Isaac Gym")
    assert {found[name] for name in missing} == {"missing"}
    assert "EnvPool" in found
    for advice in ("no-such-compiler", '".[brax]"', '".[ray]"', "IsaacLab", "SAPG_ISAACGYM_PYTHON"):
        assert advice in report


def test_a_simulator_is_found_without_being_imported(sapg, tmp_path, monkeypatch):
    (tmp_path / "mjlab.py").write_text("raise AssertionError")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mjlab", raising=False)
    assert statuses(sapg("doctor").out)["mjlab"] == "ok"


def test_a_device_that_is_not_there_fails(sapg, capsys):
    assert statuses(failing_report(sapg, capsys, "device=cuda:99"))["Device"] == "FAILED"


def test_a_broken_isaac_gym_fails_with_its_remedy(sapg, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_ON_IMPORT", "raise RuntimeError('Ninja is required')")
    report = failing_report(sapg, capsys, f"task.python={write_interpreter(tmp_path)}")
    assert statuses(report)["Isaac Gym"] == "FAILED"
    assert "pip install ninja" in report


def test_a_task_without_its_simulator_fails(sapg, capsys):
    assert statuses(failing_report(sapg, capsys, "task=Ant"))["Task"] == "FAILED"


def test_isaac_gym_and_a_task_in_it(sapg, tmp_path, monkeypatch):
    monkeypatch.setenv("SAPG_ISAACGYM_PYTHON", str(write_interpreter(tmp_path)))
    arguments = ["task=AllegroKukaThrow", "task.kwargs.env.successTolerance=0", "device=cpu"]
    report = sapg("doctor", *arguments).out
    assert re.search(r"ok +Isaac Gym .*: Python 3\.\d+\.\d+, PyTorch \d", report)
    assert statuses(report)["Task"] == "ok"
    assert "episodes timed out, after 12 to 12 steps" in report
    assert "env/reward/keypoint_rew" in report
    assert "curriculum/success_tolerance = 0" in report


def test_a_task_that_returns_nan_fails(sapg, capsys, monkeypatch):
    advance = PlanarHandEnv._advance

    def poisoned(self, action):
        return advance(self, action)._replace(reward=torch.full((len(action),), torch.nan))

    monkeypatch.setattr(PlanarHandEnv, "_advance", poisoned)
    assert "'reward' is not finite on step 1" in failing_report(sapg, capsys, "task=PlanarThrow")


def test_arguments(sapg):
    assert "usage: sapg doctor" in sapg("doctor", "--help").out
    assert "no effect without task=NAME" in sapg.refused("doctor", "num_envs=3")
    assert "no option 'colour'" in sapg.refused("doctor", "colour=red")
