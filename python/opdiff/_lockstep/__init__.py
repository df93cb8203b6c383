"""Runs a golden model in lockstep with a target's run. The core steers and measures: see src/models/torch/lockstep.h."""
