"""One suite of checks for every adapter, ours and yours. It needs no test framework."""

from sapg_torchrl.envs.conformance.suite import CHECKS, ConformanceError, check_adapter

__all__ = ["CHECKS", "ConformanceError", "check_adapter"]
