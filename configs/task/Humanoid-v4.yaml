# @package _global_
defaults:
  - _locomotion

task:
  id: Humanoid-v4
max_frames: 1.8e6
algo:
  epochs: 5
  lr: 4e-4
  gamma: 0.98
  lmbda: 0.9
  # The bonus for staying up is 5, which would drown the reward for speed.
  reward_shift: -2.5
model:
  mlp: [256, 128]
  log_std: -0.9
