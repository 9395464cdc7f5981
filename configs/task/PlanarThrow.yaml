# @package _global_
defaults:
  - PlanarRegrasp

task:
  id: PlanarThrow
max_frames: 2e7
