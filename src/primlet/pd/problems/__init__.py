"""Each primitive's problem: the checks that make it sound, and the passes over memory that solve it."""
