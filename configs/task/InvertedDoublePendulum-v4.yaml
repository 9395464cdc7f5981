# @package _global_
defaults:
  - _control

task:
  id: InvertedDoublePendulum-v4
# The run is too short to repay compilation.
compile: false
max_frames: 6e5
algo:
  horizon: 16
  lr: 1.5e-3
  lr_schedule: linear
