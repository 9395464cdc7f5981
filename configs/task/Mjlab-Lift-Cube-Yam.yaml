# @package _global_
defaults:
  - mjlab

task:
  id: Mjlab-Lift-Cube-Yam
