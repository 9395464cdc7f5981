# @package _global_
defaults:
  - _AllegroKuka

task:
  id: AllegroKukaReorientation
algo:
  entropy_scale: 0.005
