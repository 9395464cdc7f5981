# @package _global_
defaults:
  - PlanarRegrasp

task:
  id: PlanarReorient
