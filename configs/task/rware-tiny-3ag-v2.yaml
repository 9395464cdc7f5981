# @package _global_
defaults:
  - warehouse

task:
  id: rware:rware-tiny-3ag-v2
max_frames: 6e6
