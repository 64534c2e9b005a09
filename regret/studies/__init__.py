"""A study says which streams, steps and learners; the engine and the analysis do the rest."""
