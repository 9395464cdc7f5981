# @package _global_
defaults:
  - smax

task:
  id: 2s3z
max_frames: 4.5e5
algo:
  entropy_coeff: 0.03
