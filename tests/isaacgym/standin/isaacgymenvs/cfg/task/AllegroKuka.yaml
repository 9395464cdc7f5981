defaults:
  - Ant
  - _self_
  - env: reorientation

name: AllegroKuka
