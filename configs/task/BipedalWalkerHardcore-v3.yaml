# @package _global_
defaults:
  - BipedalWalker-v3

task:
  id: BipedalWalkerHardcore-v3
max_frames: 4.5e7
algo:
  horizon: 128
  epochs: 4
  lr: 6e-4
  entropy_coeff: 0.002
  # A fall is cheap, so that trying an obstacle pays better than waiting before it.
  reward_min: -1
model:
  mlp: [256, 128]
  separate_critic: true
  log_std: -0.5
