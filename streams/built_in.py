"""The names of all the built-in datasets."""

from streams import DIABETES
from streams.catalog import CATALOG
from streams.families import FAMILIES

DATASET_NAMES = (*CATALOG, *FAMILIES, DIABETES)
"""The paper's functions, the families of functions, and the one real table."""
