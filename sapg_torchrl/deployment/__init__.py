"""From a checkpoint to a robot, with no simulator and no Hydra."""

from sapg_torchrl.deployment.onnx import export_onnx
from sapg_torchrl.deployment.policy import Policy, load_policy

__all__ = ["Policy", "export_onnx", "load_policy"]
