"""The two stages of a simulation, `fit` and `rank`, with their record and their settings."""
