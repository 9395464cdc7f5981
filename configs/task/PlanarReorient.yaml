# @package _global_
defaults:
  - PlanarRegrasp

task:
  id: PlanarReorient
max_frames: 2e7
