# @package _global_
defaults:
  - _control

task:
  id: Acrobot-v1
max_frames: 2e6
algo:
  epochs: 4
  minibatches: 16
  lr: 1e-3
  lr_schedule: linear
  entropy_coeff: 0.01
  entropy_decay: true
  stagger: 500
