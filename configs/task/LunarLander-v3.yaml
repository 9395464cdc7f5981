# @package _global_
defaults:
  - _control

task:
  id: LunarLander-v3
# The run is too short to repay compilation.
compile: false
max_frames: 1.3e6
algo:
  horizon: 64
  minibatches: 8
  gamma: 0.999
  lmbda: 0.98
  entropy_coeff: 0.005
