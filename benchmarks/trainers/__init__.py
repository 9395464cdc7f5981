"""One module for each trainer, with `train(job, sim)`. Each runs in a process of its own."""
