defaults:
  - AllegroKuka
  - _self_

name: AllegroKukaTwoArms
