# @package _global_
defaults:
  - smax

task:
  id: 3m
max_frames: 2.8e6
