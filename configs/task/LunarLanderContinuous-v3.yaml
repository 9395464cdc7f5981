# @package _global_
defaults:
  - _control

task:
  id: LunarLanderContinuous-v3
# The run is too short to repay compilation.
compile: false
num_envs: 96
max_frames: 1.8e6
algo:
  horizon: 96
  minibatches: 8
  gamma: 0.998
  lmbda: 0.97
  lr: 2e-3
  lr_schedule: linear
