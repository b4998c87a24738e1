"""Readings of live metrics, and what policies make of them. Times are on the engine's clock."""
