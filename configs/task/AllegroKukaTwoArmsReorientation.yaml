# @package _global_
defaults:
  - _AllegroKuka

task:
  id: AllegroKukaTwoArmsReorientation
algo:
  entropy_scale: 0.002
