# @package _global_
# What the presets for Gymnasium's control tasks share. EnvPool steps them.
defaults:
  - envpool

algo:
  minibatches: 4
  lr: 5e-4
  max_lr: 3e-3
  target_kl: 0.016
  clip_value: null
