"""SAPG against PPO and its successors on the planar hand. docs/study.md has the results."""
