subtask: regrasping
episodeLength: 12
