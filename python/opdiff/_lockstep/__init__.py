"""Runs a golden model in lockstep with a target's run. The core steers the passes, and measures."""
