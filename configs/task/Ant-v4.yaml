# @package _global_
defaults:
  - _locomotion

task:
  id: Ant-v4
max_frames: 5e6
algo:
  epochs: 5
  lr: 7e-4
  gamma: 0.98
  lmbda: 0.9
  stagger: 1000
model:
  mlp: [128, 128]
  # With more noise its moves cost more than it earns, and it learns to fall over.
  log_std: -1.2
