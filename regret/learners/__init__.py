"""Everything that predicts, other than language models."""
