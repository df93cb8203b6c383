"""Records a run. docs/recording.md is the manual, and docs/formats.md describes the files.

A recording of taps needs no PyTorch, so neither `recording` nor `taps` may import it, directly or through another file.
"""
