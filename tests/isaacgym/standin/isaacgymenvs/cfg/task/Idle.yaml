defaults:
  - Ant
  - _self_

name: Idle
