# @package _global_
defaults:
  - _control

task:
  id: MountainCar-v0
# The run is too short to repay compilation.
compile: false
num_envs: 384
max_frames: 2.5e6
algo:
  lmbda: 0.98
  lr: 3e-3
  lr_schedule: linear
