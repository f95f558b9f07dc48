"""What the sampler and the learner share, so that both compute the same distribution."""
