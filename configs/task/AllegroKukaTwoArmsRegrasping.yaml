# @package _global_
defaults:
  - _AllegroKuka

task:
  id: AllegroKukaTwoArmsRegrasping
  kwargs:
    env:
      # As in the authors' copy of IsaacGymEnvs. NVIDIA's has 300.
      episodeLength: 400
algo:
  entropy_scale: 0.002
