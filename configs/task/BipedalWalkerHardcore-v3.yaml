# @package _global_
defaults:
  - BipedalWalker-v3

task:
  id: BipedalWalkerHardcore-v3
max_frames: 5e7
algo:
  lr: 5e-4
model:
  mlp: [256, 128]
