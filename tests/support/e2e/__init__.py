"""Harnesses for the tests that run against the lab's real control plane."""
