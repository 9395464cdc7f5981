# @package _global_
defaults:
  - _control

task:
  id: Acrobot-v1
# The run is too short to repay compilation.
compile: false
max_frames: 8e5
algo:
  lr: 2e-3
  lr_schedule: linear
