# @package _global_
defaults:
  - _control

task:
  id: LunarLander-v3
# The run is too short to repay compilation.
compile: false
num_envs: 128
max_frames: 1.5e6
algo:
  horizon: 64
  minibatches: 8
  gamma: 0.995
  lr: 2e-3
  lr_schedule: linear
  entropy_coeff: 0.01
  entropy_decay: true
