# @package _global_
defaults:
  - LeapCubeReorient-v1

task:
  id: LeapCubeRotateZAxis-v1
max_frames: 1e7
model:
  mlp: [128, 128]
