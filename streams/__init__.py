"""Streams of examples, from the paper's synthetic datasets, from functions, and from tables.

Import from the submodules, so that only what is needed gets loaded: `streams.synthetic` needs only
NumPy, while `streams.table` needs polars.
"""

DIABETES = "diabetes"
"""The name of the one built-in dataset that is a real table. `preparing.diabetes` loads it."""
RECORDED = "recorded"
"""A study file has this as the `use` of a dataset of sequences that `import` saved."""
MAX_SEED = 2**32 - 1
"""NumPy's `RandomState` takes no larger seed."""
