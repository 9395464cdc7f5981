# @package _global_
# The settings of Isaac Gym's AllegroHand. Isaac Lab 3.0 calls it Isaac-Reorient-Cube-Allegro-Direct.
defaults:
  - AllegroHand

task:
  simulator: isaaclab
  id: Isaac-Repose-Cube-Allegro-Direct-v0
  kwargs:
    clip_actions: 1.0
