"""Workers as processes on this machine."""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing import connection
from typing import Any

from sapg_torchrl.envs.workers.shard import Shard, WorkerError

_SECONDS_TO_CLOSE = 5.0


class ProcessPool:
    """One process a shard. None outlives the process that started it, however that ends."""

    def __init__(self, workers: int) -> None:
        # Forking the trainer is unsafe once it has threads or a GPU. A fork server has neither,
        # and imports PyTorch once, in memory that all the workers share.
        context: Any = multiprocessing.get_context(
            "forkserver" if sys.platform == "linux" else "spawn"
        )
        if sys.platform == "linux":
            context.set_forkserver_preload([__name__])
        self.processes: list[Any] = []
        self._pipes: list[connection.Connection] = []
        for _ in range(workers):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, dict(os.environ)), daemon=True)
            process.start()
            theirs.close()
            self.processes.append(process)
            self._pipes.append(ours)

    def call(self, method: str, arguments: Sequence[tuple]) -> list[Any]:
        for pipe, own in zip(self._pipes, arguments, strict=False):
            # A dead worker is reported below.
            with contextlib.suppress(OSError):
                pipe.send((method, *own))
        return [self._receive(index) for index in range(len(arguments))]

    def close(self) -> None:
        # A worker that finds its pipe closed closes its env and exits.
        for pipe in self._pipes:
            pipe.close()
        deadline = time.monotonic() + _SECONDS_TO_CLOSE
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()

    def _receive(self, index: int) -> Any:
        pipe, process = self._pipes[index], self.processes[index]
        # The pipe alone would not do: a process that the env started may keep it open.
        with contextlib.suppress(EOFError, OSError):
            if pipe in connection.wait([pipe, process.sentinel]):
                return pipe.recv()
        process.join(_SECONDS_TO_CLOSE)
        code = process.exitcode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        hint = " The system does that when memory runs out." if how.endswith("SIGKILL") else ""
        raise WorkerError.of(index, f"(process {process.pid}) {how}.{hint}")


def _serve(pipe: connection.Connection, environment: dict[str, str]) -> None:
    _end_with_parent()
    # The parent ends it as a daemon, but a daemon may not start the processes that an env can need.
    multiprocessing.current_process().daemon = False
    # Ctrl-C reaches the whole process group, and is the trainer's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The fork server's variables are as old as the first pool.
    os.environ.update(environment)
    shard = Shard()
    with contextlib.suppress(EOFError, OSError):
        while True:
            pipe.send(shard.call(*pipe.recv()))
    shard.close()


def _end_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":
        import fcntl

        # The thread cannot run while an env hangs in C with the GIL. This has the kernel send
        # SIGIO, which is fatal, as soon as the parent's end of the sentinel closes.
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)
