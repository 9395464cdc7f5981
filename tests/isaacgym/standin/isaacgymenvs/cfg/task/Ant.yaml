name: Ant
env:
  numEnvs: ${resolve_default:64,${...num_envs}}
  episodeLength: 20
  successTolerance: 0.075
  asymmetric_observations: false
  # The stand-in's own: act like the SAPG authors' copy.
  fork: false
sim:
  use_gpu_pipeline: ${eq:${...pipeline},"gpu"}
  substeps: 2
