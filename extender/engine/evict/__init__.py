"""Ending pods: the one evictor, its table of causes, and a module for each cause."""
