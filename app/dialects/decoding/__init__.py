"""Decode API objects, and the quantities, times and loosely typed values in them."""
