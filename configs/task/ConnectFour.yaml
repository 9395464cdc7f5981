# @package _global_
defaults:
  - selfplay

task:
  id: pettingzoo.classic.connect_four_v3
max_frames: 4e5
model:
  cnn: [[32, 4, 1, 1]]
  mlp: [128]
  normalize_observation: false
