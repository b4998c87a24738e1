"""Berth's decisions. Events and the time go in; answers and actions come out. No I/O."""
