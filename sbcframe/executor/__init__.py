"""Mapping a stage over tasks, here or in worker processes. Nothing here is particular to SBC."""
