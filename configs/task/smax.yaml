# @package _global_
# Any of SMAX's maps: add task.id=NAME.
defaults:
  - smac

task:
  simulator: smax
num_envs: 192
max_frames: 1e7
algo:
  horizon: 16
  epochs: 2
  minibatches: 8
  lr: 3e-3
  lmbda: 0.9
  # With 0.02, wins on 3m level off near 70%.
  entropy_coeff: 0.06
  entropy_decay: true
