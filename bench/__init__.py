"""Time opdiff beside msprobe on three workloads, and check that their tables agree."""
