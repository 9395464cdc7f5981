# @package _global_
defaults:
  - PlanarRegrasp

task:
  id: PlanarRegraspHard
max_frames: 2e7
