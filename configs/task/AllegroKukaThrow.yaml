# @package _global_
defaults:
  - _AllegroKuka

task:
  id: AllegroKukaThrow
