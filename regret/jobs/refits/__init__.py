"""Learners that are fitted anew at each step: here, in worker processes, or on a cluster."""
