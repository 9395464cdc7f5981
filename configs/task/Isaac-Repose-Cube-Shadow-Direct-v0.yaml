# @package _global_
# The settings of Isaac Gym's ShadowHand. Isaac Lab 3.0 calls it Isaac-Reorient-Cube-Shadow-Direct.
defaults:
  - ShadowHand

task:
  simulator: isaaclab
  id: Isaac-Repose-Cube-Shadow-Direct-v0
  kwargs:
    clip_actions: 1.0
