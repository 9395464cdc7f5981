"""A stored result counts only for the code and options that made it, and a failure fails."""

import dataclasses
import json
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from benchmarks import provenance, run_queue, scores, training
from benchmarks.run_queue import run_all
from benchmarks.study import __main__ as command
from benchmarks.study import record
from benchmarks.study.plan import HARD, Study
from benchmarks.training import Training
from tests.support import ROOT


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setattr(run_queue, "ProcessPoolExecutor", lambda *_, **__: ThreadPoolExecutor(1))


def count_a_start(folder, options):
    folder.mkdir(exist_ok=True)
    with (folder / "starts").open("a") as file:
        file.write("x")
    if "crash" in options:
        raise RuntimeError("the env broke")


def run_in(folder, *options):
    return Training(
        folder, options, lambda x: {"starts": len((x / "starts").read_text())}, count_a_start
    )


def test_the_digest_follows_the_code_and_the_presets_but_not_the_reports(tmp_path):
    digests = []
    for name in ("sapg_torchrl/a.py", "configs/b.yaml", "sapg_torchrl/reporting/c.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("1")
        digests.append(provenance.code_digest.__wrapped__(tmp_path))
    assert digests[0] != digests[1] == digests[2]


def test_a_run_is_done_again_for_other_code_or_options_and_nothing_is_deleted(
    tmp_path, monkeypatch
):
    run = run_in(tmp_path / "run", "lr=1")
    run_all([run], 1)
    run_all([run], 1)
    assert not list(tmp_path.glob(".run*"))
    run_all([dataclasses.replace(run, options=("lr=2",))], 1)
    monkeypatch.setattr(training, "code_digest", lambda: "other")
    run_all([dataclasses.replace(run, options=("lr=2",))], 1)
    assert run.result["made_by"] == {"code": "other", "options": ["lr=2"]}
    assert len(list(tmp_path.glob(".run.outdated-*/result.json"))) == 2
    assert list(training.stored_results(tmp_path)) == [run.folder]


def test_a_failure_fails_after_the_rest_and_is_continued_only_by_the_same_code(
    tmp_path, monkeypatch
):
    runs = [run_in(tmp_path / "bad", "crash"), run_in(tmp_path / "good")]
    for starts in ("x", "xx"):
        with pytest.raises(SystemExit, match=r"runs failed: .*bad$"):
            run_all(runs, 1)
        assert ((tmp_path / "bad/starts").read_text(), runs[1].result["starts"]) == (starts, 1)
    monkeypatch.setattr(training, "code_digest", lambda: "other")
    assert runs[0].is_outdated


def test_killing_the_queue_stops_its_runs(tmp_path, monkeypatch):
    stopped = threading.Event()
    worker = SimpleNamespace(terminate=stopped.set)
    monkeypatch.setattr(multiprocessing, "active_children", lambda: [worker])

    def kill_the_queue(futures):
        os.kill(os.getpid(), signal.SIGTERM)
        return futures

    monkeypatch.setattr(run_queue, "as_completed", kill_the_queue)
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="goes on from here"):
        run_all([run_in(tmp_path / "run")], 1)
    assert stopped.is_set()
    assert signal.getsignal(signal.SIGTERM) is before


def test_the_score_table_leaves_out_what_other_code_made(tmp_path):
    entry = scores.ENTRIES[0]
    for run, code in zip(scores.trainings(entry, tmp_path), [{}, {"code": "other"}], strict=False):
        run.folder.mkdir(parents=True)
        (run.folder / "result.json").write_text(json.dumps({"made_by": run.made_by | code}))
    assert len(scores.current_results(entry, tmp_path)) == 1


def test_the_published_record_is_drawn_only_as_a_record_and_never_mixed(tmp_path):
    study = Study(tmp_path)
    record.restore(ROOT / "docs/study/results.jsonl", tmp_path)
    command.check_origin(study, recorded=True)
    with pytest.raises(SystemExit, match="other code or options"):
        command.check_origin(study, recorded=False)
    run = study.trials(HARD, "ppo")[0]
    (run.folder / "result.json").write_text(json.dumps(run.result | {"made_by": run.made_by}))
    with pytest.raises(SystemExit, match="different versions"):
        command.check_origin(study, recorded=True)
