defaults:
  - Ant
  - _self_

name: AllegroHand
