"""Real Slurm clusters for pytest. Installing the package adds the `slurm_cluster` fixture."""

from muster_slurm.cluster import CommandError, SlurmCluster

__all__ = ["CommandError", "SlurmCluster"]
