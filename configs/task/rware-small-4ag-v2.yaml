# @package _global_
defaults:
  - warehouse

task:
  id: rware:rware-small-4ag-v2
max_frames: 5e6
