"""Many training runs, side by side, that go on where they were stopped."""

import contextlib
import json
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from benchmarks.provenance import set_aside
from benchmarks.training import RESULT, Training
from sapg_torchrl.files import write_whole


def run_all(trainings: Iterable[Training], jobs: int, *, share_processes: bool = False) -> None:
    """Do those that have no result, in order, `jobs` at a time and with one thread each.

    With `share_processes` a process goes on to the next run, which need not compile again.

    Raises:
        SystemExit: Once all have had their turn, if any failed.
    """
    waiting: dict[Path, Training] = {}
    for training in trainings:
        if training.is_outdated:
            set_aside(training.folder)
        if training.result is None:
            waiting[training.folder] = training
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sapg_torchrl.app.commands.train", "torch._dynamo"])
    runs_each = None if share_processes else 1
    with ProcessPoolExecutor(jobs, context, max_tasks_per_child=runs_each) as pool:
        futures = {pool.submit(_run, x, x.made_by): folder for folder, x in waiting.items()}
        # Killed outright, this process would leave its runs training.
        on_kill = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            for done, future in enumerate(as_completed(futures), 1):
                print(f"{done}/{len(futures)} {futures[future]}: {future.result()}", flush=True)
        except KeyboardInterrupt:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in multiprocessing.active_children():
                worker.terminate()
            raise SystemExit("Interrupted. The same command goes on from here.") from None
        finally:
            signal.signal(signal.SIGTERM, on_kill)
    if failed := [str(folder) for folder, x in waiting.items() if x.result is None]:
        raise SystemExit(f"{len(failed)} of {len(waiting)} runs failed: {', '.join(failed)}")


def _run(training: Training, made_by: dict[str, Any]) -> str:
    from sapg_torchrl.app.cli import main

    folder = training.folder
    log = training.folder.with_name(training.folder.name + ".log")
    folder.parent.mkdir(parents=True, exist_ok=True)
    write_whole(training.stamp, json.dumps(made_by).encode())
    wall = time.perf_counter()
    cpu = time.process_time()
    resumed = folder.exists()
    with log.open("a") as file, contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
        try:
            if training.trainer is None:
                main(["train", *training.options, f"run_dir={folder}"])
            else:
                training.trainer(folder, training.options)
            # A run that was continued has also spent time in another process.
            times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
            times = {f"{name}_seconds": None if resumed else round(x) for name, x in times.items()}
            result = training.measure(folder) | times | {"made_by": made_by}
        except (Exception, SystemExit) as error:
            if isinstance(status := getattr(error, "code", None), int) and status > 128:
                # A signal has stopped the run, after its checkpoint. The pool would carry on.
                file.flush()
                os._exit(status)
            traceback.print_exc(file=sys.stderr)
            return f"failed, see {log}"
    write_whole(folder / RESULT, json.dumps(result).encode())
    return ", ".join(f"{name} {x:.6g}" for name, x in result.items() if isinstance(x, int | float))
