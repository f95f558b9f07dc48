"""Studies: which jobs to run, and whether their results differ by more than noise."""
