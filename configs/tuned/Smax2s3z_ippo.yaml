# @package _global_
defaults:
  - smax_ippo

max_frames: 6e5
