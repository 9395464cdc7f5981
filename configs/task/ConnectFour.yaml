# @package _global_
defaults:
  - selfplay

task:
  id: pettingzoo.classic.connect_four_v3
max_frames: 2.5e5
algo:
  entropy_coeff: 0.03
  # Against recent copies alone it narrows to a few lines of play, which a random player leaves.
  self_play:
    score: 0.75
    opponents: 8
model:
  cnn: [[32, 4, 1, 1]]
  mlp: [128]
  normalize_observation: false
