# @package _global_
defaults:
  - rware-tiny-3ag-v2

task:
  id: rware:rware-small-4ag-v2
max_frames: 4e7
