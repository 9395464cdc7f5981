# @package _global_
defaults:
  - _locomotion

task:
  id: Walker2d-v4
max_frames: 1.5e6
