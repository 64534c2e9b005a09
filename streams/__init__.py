"""Examples in order: the paper's synthetic catalog, and users' tables.

Import from the modules: `streams.synthetic` needs only NumPy, `streams.table` needs polars.
"""
