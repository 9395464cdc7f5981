defaults:
  - Ant
  - _self_

name: Cartpole
