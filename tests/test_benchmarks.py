from benchmarks.measure import measured
from benchmarks.workloads import WORKLOADS, Job, Workload


def test_the_limit_counts_the_products_of_ppo():
    assert WORKLOADS["small"].flops_per_frame == 2 * (32 * 128 + 128 * 128 + 128 * 5) * 13


def test_jobs_take_turns_and_one_that_fails_is_left_out(capsys):
    size = Workload(12, 3, 2, (4,), lstm=0, horizon=4, epochs=1)
    jobs = {name: Job(name, size, "cpu", compile=False) for name in ("sapg", "torchrl", "nobody")}
    with measured(jobs, 3, in_turns=True) as runs:
        assert {name: len(run.speeds) for name, run in runs.items()} == {"sapg": 3, "torchrl": 3}
        assert (runs["sapg"].folder / "run/metrics.jsonl").read_text().count("\n") == 5
    assert "No module named 'benchmarks.trainers.nobody'" in capsys.readouterr().err
