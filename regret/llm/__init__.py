"""Language models as learners: prompts, providers, limits, money and the reading of replies."""
