# @package _global_
defaults:
  - _control

task:
  id: MountainCar-v0
# The run is too short to repay compilation.
compile: false
num_envs: 384
max_frames: 3e6
algo:
  lmbda: 0.99
  lr: 8e-3
  lr_schedule: linear
  # Without it, the car settles for the first way up that it finds.
  entropy_coeff: 0.03
  entropy_decay: true
