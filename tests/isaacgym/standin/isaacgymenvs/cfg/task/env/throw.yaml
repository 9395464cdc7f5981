subtask: throw
episodeLength: 14
