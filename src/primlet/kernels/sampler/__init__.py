"""The sampler, written once for any team: the lanes of a CPU vector, or the items of a work-group."""
