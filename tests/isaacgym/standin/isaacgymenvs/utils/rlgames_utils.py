"""Like the original, this loads PyTorch first, so it fails unless `isaacgym` is loaded already."""

# ruff: noqa: F401, I001
import torch
import isaacgym

from toy_tasks import TASKS
