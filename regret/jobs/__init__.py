"""The ways of answering a study's questions, a module for each, behind one interface."""
