# @package _global_
# From pixels.
defaults:
  - _atari

task:
  id: Pong-v5
max_frames: 1.3e6
stop_score: 19.5
algo:
  lr: 1e-3
  # With less of these two its updates fade early, and its training return stays near 12.
  min_lr: 3e-4
  entropy_coeff: 0.025
  entropy_decay: true
model:
  # This removes the background.
  standardize_images: true
  # An eighth of the arithmetic of the default CNN with 512 units.
  cnn: [[16, 4, 4], [16, 4, 2]]
  mlp: [256]
