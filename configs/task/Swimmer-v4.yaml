# @package _global_
defaults:
  - _control

task:
  id: Swimmer-v4
# The run is too short to repay compilation.
compile: false
num_envs: 32
max_frames: 4e5
algo:
  horizon: 250
  minibatches: 8
  # A stroke pays off hundreds of steps later.
  gamma: 0.9999
  lmbda: 0.995
model:
  log_std: 0
