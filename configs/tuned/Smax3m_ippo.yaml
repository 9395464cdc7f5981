# @package _global_
defaults:
  - smax_ippo

# Its battles last about 14 steps.
num_envs: 192
max_frames: 4.2e6
algo:
  horizon: 32
