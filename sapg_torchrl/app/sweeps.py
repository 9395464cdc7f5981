"""Where the jobs of a `--multirun` sweep go."""

import secrets
import time
import zlib
from collections.abc import Sequence
from pathlib import Path

from hydra.conf import HydraConf
from hydra.core.override_parser.overrides_parser import OverridesParser

from sapg_torchrl.app.schema import TrainConfig
from sapg_torchrl.files import folder_name


class Sweep:
    """Names each job's folder after its swept values, so that a job that is run again continues.

    It is made where the command is given, and travels to the jobs.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        words = [word for word in arguments if "=" in word and not word.startswith("-")]
        overrides = OverridesParser.create().parse_overrides(words)
        self.swept = [x.key_or_group for x in overrides if x.is_sweep_override()]
        # A run_dir that is swept or interpolated differs between the jobs already.
        self.named_by_user = "run_dir" in self.swept or any(
            word.startswith("run_dir=") and "${" in word for word in words
        )
        self.stamp = time.strftime("%Y-%m-%d_%H-%M-%S_") + secrets.token_hex(2)

    def run_dir(self, config: TrainConfig, hydra: HydraConf) -> str:
        """Return the folder of the job that has this config and these settings of Hydra's."""
        words = (word.partition("=") for word in hydra.overrides.task)
        values = {key.lstrip("+"): value for key, _, value in words}
        swept = {*self.swept, *(key.lstrip("+") for key in hydra.sweeper.get("params") or ())}
        exact = "_".join(f"{key}-{values[key]}" for key in sorted(swept & set(values)))
        if config.run_dir is not None and (self.named_by_user or not exact):
            return config.run_dir
        job = folder_name(exact)[:120] or f"job-{hydra.job.num}"
        if exact and job != exact:
            job += f"_{zlib.crc32(exact.encode()):08x}"
        if config.run_dir is not None:
            return str(Path(config.run_dir, job))
        task = folder_name(config.task.id or config.task.simulator)
        return str(Path("runs", f"{task}_{self.stamp}_{job}"))
