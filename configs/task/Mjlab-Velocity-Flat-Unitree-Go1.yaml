# @package _global_
defaults:
  - mjlab

task:
  id: Mjlab-Velocity-Flat-Unitree-Go1
