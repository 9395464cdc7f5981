# @package _global_
defaults:
  - _control

task:
  id: BipedalWalker-v3
num_envs: 64
max_frames: 2.5e6
algo:
  horizon: 128
  minibatches: 8
  gamma: 0.995
  lr: 1.5e-3
  lr_schedule: linear
  # The penalty for a fall would teach it to stand still.
  reward_min: -10
