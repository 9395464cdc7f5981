# @package _global_
defaults:
  - _control

task:
  id: MountainCarContinuous-v0
# The run is too short to repay compilation.
compile: false
max_frames: 6e5
