# @package _global_
defaults:
  - multiagent

task:
  id: lbforaging:Foraging-8x8-3p-2f-v3
  # An agent then sees that its move was blocked. Played deterministically, it would repeat it.
  frame_stack: 2
num_envs: 64
max_frames: 4e5
algo:
  horizon: 16
  minibatches: 8
  lr: 3e-3
  gamma: 0.85
  lmbda: 0.8
  entropy_coeff: 0.003
  entropy_decay: true
model:
  mlp: [64, 64]
