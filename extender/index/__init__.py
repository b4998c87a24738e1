"""The cluster as Berth knows it: a ledger per node, mirrored into arrays, changed in place."""
