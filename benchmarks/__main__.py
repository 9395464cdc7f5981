"""Measure this project against other trainers, and print Markdown tables as results come.

Run it on a quiet machine, and compare figures only within one run. Start-up times and peak memory
depend on the compile cache: a second run gives them warm.
"""

import argparse
import dataclasses
import importlib.metadata
import statistics
import sys

import torch

from benchmarks.measure import WARM_UP, Result, best_flops, measure
from benchmarks.race import MAX_FRAMES, TARGET, race
from benchmarks.workloads import WORKLOADS, Job

TRAINERS = {
    "rl-games": {"trainer": "rl_games", "compile": False},
    "rl-games, compiled": {"trainer": "rl_games"},
    "rsl-rl-lib": {"trainer": "rsl_rl", "compile": False},
    "rsl-rl-lib, compiled": {"trainer": "rsl_rl"},
    "TorchRL": {"trainer": "torchrl", "compile": False},
    "TorchRL, compiled": {"trainer": "torchrl"},
    "our PPO": {"trainer": "sapg"},
    "our SAPG": {"trainer": "sapg", "blocks": 6},
}


def _row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    _row(*columns)
    _row(*["---"] * len(columns))


def _job(
    args: argparse.Namespace, workload: str, trainer: str = "our SAPG", **changes: object
) -> Job:
    size = WORKLOADS[workload]
    size = dataclasses.replace(size, envs=args.envs or size.envs)
    job = Job(
        workload=size, device=args.device, iterations=WARM_UP + args.timed + 1, **TRAINERS[trainer]
    )
    return dataclasses.replace(job, **changes)


def _has_bf16(device: str) -> bool:
    if device != "cpu":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def speed(args: argparse.Namespace) -> None:
    """Every trainer on every workload, with the limit that the matrix products set."""
    flops = best_flops(args.device)
    for workload in args.workloads:
        jobs = {name: _job(args, workload, name) for name in args.trainers}
        if _has_bf16(args.device):
            # rl-games has bf16 on a GPU only, and TorchRL's parts have no such option.
            able = ("sapg", "rsl_rl") + (() if args.device == "cpu" else ("rl_games",))
            jobs |= {
                f"{name}, bf16": dataclasses.replace(job, precision="bf16")
                for name, job in jobs.items()
                if job.trainer in able
            }
        limit = flops / WORKLOADS[workload].flops_per_frame
        title = f"{workload}: the limit is {limit:,.0f} frames/s, at {flops / 1e9:,.0f} GFLOP/s"
        _heading(
            title, "Trainer", "Frames/s", "Range", "Of the limit", "Peak MB", "First iteration"
        )
        results: dict[str, Result] = {}
        for name, job in jobs.items():
            try:
                got = results[name] = measure(job)
            except RuntimeError as error:
                print(error, file=sys.stderr)
                _row(name, "failed", *[""] * 4)
                continue
            spread = f"{min(got.speeds):,.0f} to {max(got.speeds):,.0f}"
            figures = f"{got.fps / limit:.0%}", f"{got.peak:,.0f}", f"{got.first_iteration:.0f} s"
            _row(name, f"{got.fps:,.0f}", spread, *figures)
        peers = [n for n in results if jobs[n].trainer != "sapg" and jobs[n].precision == "fp32"]
        for name in (name for name in results if peers and jobs[name].trainer == "sapg"):
            best = max(peers, key=lambda peer: results[peer].fps)
            print(f"\n{name} is {results[name].fps / results[best].fps:.2f} times {best}.")
    if not _has_bf16(args.device):
        print("\nThis device has no bf16 arithmetic, so bf16 was not measured.")


def scaling(args: argparse.Namespace) -> None:
    """Ten times the envs, and 64 blocks, on the smallest workload asked for."""
    job = _job(args, args.workloads[0])
    larger = dataclasses.replace(job.workload, envs=10 * job.workload.envs)
    base = measure(job)
    _heading(f"Scaling on {args.workloads[0]}", "Change", "Time an iteration", "Peak memory")
    for name, changes, frames in (
        ("10 times the envs", {"workload": larger}, 10),
        ("64 blocks in place of 6", {"blocks": 64}, 1),
    ):
        got = measure(dataclasses.replace(job, **changes))
        _row(name, f"{frames * base.fps / got.fps:.2f} times", f"{got.peak / base.peak:.2f} times")


def memory(args: argparse.Namespace) -> None:
    """Memory over 1,000 iterations."""
    held = measure(_job(args, args.workloads[0], iterations=1000)).memory
    _heading(f"Memory on {args.workloads[0]}", "Iteration", "MB")
    for iteration in (10, 100, 500, 1000):
        _row(iteration, f"{held[iteration - 1]:,.0f}")


def profile(args: argparse.Namespace) -> None:
    """Where one iteration of SAPG goes."""
    for number, workload in enumerate(args.workloads):
        shares = measure(_job(args, workload, iterations=5), profile=True).profile
        if number == 0:
            kinds = sorted(shares, key=shares.__getitem__, reverse=True)
            _heading("Profile", "Workload", *kinds)
        _row(workload, *[f"{shares[kind]:.0%}" for kind in kinds])


def cheetah(args: argparse.Namespace) -> None:
    """Wall time to a return on HalfCheetah-v4."""
    _heading(f"HalfCheetah-v4 to {TARGET:,}", "Trainer", "Median seconds", "Each seed")
    for name, trainer in (
        ("rl-games, compiled", "rl_games"),
        ("our PPO", "ppo"),
        ("our SAPG", "sapg"),
    ):
        runs = [race(trainer, seed, args.device) for seed in args.seeds]
        each = [
            f"{run[0]:.0f} s, {run[1] / 1e6:.2f}M frames"
            if run
            else f"not in {MAX_FRAMES:,} frames"
            for run in runs
        ]
        median = statistics.median(run[0] if run else float("inf") for run in runs)
        _row(name, f"{median:.0f}", "; ".join(each))


PARTS = {part.__name__: part for part in (speed, scaling, memory, profile, cheetah)}


def main() -> None:
    """Read the arguments and run the parts."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--trainers", nargs="+", choices=TRAINERS, default=list(TRAINERS))
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument(
        "--envs", type=int, help="in place of the workloads' own; try 24576 on a GPU"
    )
    parser.add_argument("--timed", type=int, default=7, help="iterations that are timed")
    parser.add_argument("--seeds", nargs="+", type=int, default=[11], help="for HalfCheetah")
    args = parser.parse_args()
    installed = {d.name.replace("_", "-"): d.version for d in importlib.metadata.distributions()}
    packages = [
        f"{n} {installed.get(n, 'missing')}" for n in ("torch", "torchrl", "rl-games", "rsl-rl-lib")
    ]
    print(f"{args.device}, {torch.get_num_threads()} threads; {', '.join(packages)}")
    for name in args.parts:
        PARTS[name](args)


if __name__ == "__main__":
    main()
