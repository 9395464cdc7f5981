"""The study's plan, measures and tables, on results that are made up here."""

import json

import numpy as np
import pytest
import torch
import yaml

from benchmarks import scores
from benchmarks.study import diversity
from benchmarks.study.plan import HARD, METHODS, Study, grid
from benchmarks.study.showing import show


def test_both_measures_of_diversity_on_a_plane_in_space():
    # Variances of 4, 1 and 0 along the three axes.
    states = torch.tensor([[[2.0, 1, 5], [2, -1, 5], [-2, 1, 5], [-2, -1, 5]]])
    assert diversity.pca_errors(states)[0].tolist() == pytest.approx([5 / 3, 1 / 3, 0], abs=1e-6)
    errors = [diversity.mlp_errors(states, width).item() for width in (1, 8)]
    assert errors == pytest.approx([1 / 3, 0], abs=0.02)


def test_a_shortfall_is_marked():
    results = [{"return": x, "frames": 2e6, "cpu_seconds": 90} for x in (10, 20)]
    cells = [scores.row(scores.Entry("Task", "ppo", target), results)[2:] for target in (15, 16)]
    assert cells[0] == ["15.0", "10.0, 20.0", "15", "2M", "1.5"]
    assert cells[1][0] == "**15.0, short**"


def pretend(training, rate):
    training.folder.mkdir(parents=True, exist_ok=True)
    row = {"successes": rate, "policy_1/successes": 1, "ess": 0.5, "kl": 0.01, "seconds": 1}
    lines = [json.dumps(row | {"frames": frames}) + "\n" for frames in (1, 2)]
    (training.folder / "metrics.jsonl").write_text("".join(lines))
    (training.folder / "config.yaml").write_text(yaml.safe_dump({"task": {"id": HARD}, "seed": 1}))
    (training.folder / "result.json").write_text(json.dumps({"rate": rate}))
    np.savez(training.folder / "states.npz", trained=np.eye(12), untrained=np.eye(12) / 2)


def test_each_method_gets_its_own_best_settings_and_fresh_seeds(tmp_path, capsys, monkeypatch):
    study = Study(tmp_path / "study")
    for run in study.tuning():
        pretend(run, 9 if run.folder.parent.name == grid(HARD, "ppo")[3].name else 1)
    assert {len(grid(HARD, method)) for method in METHODS[HARD]} == {4}
    assert study.tuned(HARD, "ppo").options == {"algo.minibatches": 16, "algo.entropy_coeff": 0.002}
    assert not {run.folder for run in study.tuning()} & {run.folder for run in study.reported()}
    assert [arm.options["algo.minibatches"] for arm in study.scaling("ppo").values()] == [4, 16, 64]

    for method, rate in (("ppo", 2), ("sapg", 3)):
        for run in study.runs(study.tuned(HARD, method))[:3]:
            pretend(run, rate)
    monkeypatch.setattr("benchmarks.study.showing._WIDTHS", (1, 2))
    show(study, tmp_path, tmp_path / "figures")
    printed = capsys.readouterr().out
    assert "| SAPG | 3.0 (3.0 to 3.0) | 3.0 | 0.50 | 3 3 3 |" in printed
    assert "| PBT | not run |" in printed
    assert len(list(tmp_path.glob("figures/*.png"))) == 6
