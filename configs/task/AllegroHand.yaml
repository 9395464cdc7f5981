# @package _global_
defaults:
  - isaacgym

task:
  id: AllegroHand
