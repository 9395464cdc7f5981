subtask: reorientation
