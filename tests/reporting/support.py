import csv
import json

import yaml

from sapg_torchrl.reporting import read_run


def write_run(folder, values=(1, 2), *, step=100, columns=None, **config):
    """A finished run with a `return` every `step` frames and 2 seconds, unless `config` says no."""
    folder.mkdir(parents=True)
    base = {"task": {"simulator": "planar", "id": "Toy"}, "algo": {"name": "sapg"}, "seed": 0}
    (folder / "config.yaml").write_text(
        yaml.safe_dump(base | {"max_frames": float(step * len(values))} | config)
    )
    lines = [
        {"iteration": n + 1, "frames": step * (n + 1), "seconds": 2.0 * (n + 1), "return": value}
        | {key: column[n] for key, column in (columns or {}).items()}
        for n, value in enumerate(values)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return read_run(folder)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
