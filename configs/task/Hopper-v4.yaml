# @package _global_
defaults:
  - _locomotion

task:
  id: Hopper-v4
max_frames: 1.5e6
algo:
  # With the whole bonus for staying up, it learns to stand still.
  reward_shift: -0.5
  gamma: 0.995
