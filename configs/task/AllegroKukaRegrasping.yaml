# @package _global_
defaults:
  - _AllegroKuka

task:
  id: AllegroKukaRegrasping
  kwargs:
    env:
      # As in the authors' copy of IsaacGymEnvs. NVIDIA's has 300.
      episodeLength: 400
