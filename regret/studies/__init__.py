"""The studies, a module for each, with the commands that work on their results."""
