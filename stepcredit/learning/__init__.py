"""From credited steps to new weights: packing, the loss, the optimiser, checkpoints."""
