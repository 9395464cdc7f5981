# @package _global_
# What the presets for Gymnasium's walkers share. Their frames are dear, so each is used many times.
defaults:
  - _control

num_envs: 64
algo:
  horizon: 64
  epochs: 8
  minibatches: 8
  lr: 1e-3
  lr_schedule: linear
