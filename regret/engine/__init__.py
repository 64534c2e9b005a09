"""Answers the questions that the store cannot: in workers, on a cluster or on the loop."""
