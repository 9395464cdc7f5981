# @package _global_
defaults:
  - _locomotion

task:
  id: BipedalWalker-v3
num_envs: 128
max_frames: 3.5e6
algo:
  minibatches: 16
  epochs: 5
  # The penalty for a fall would teach it to stand still.
  reward_min: -10
