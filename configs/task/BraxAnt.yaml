# @package _global_
defaults:
  - brax

task:
  id: ant
  kwargs:
    backend: positional
