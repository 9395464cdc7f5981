# @package _global_
defaults:
  - _control

task:
  id: Pendulum-v1
# The run is too short to repay compilation.
compile: false
max_frames: 3e5
algo:
  horizon: 16
  gamma: 0.95
