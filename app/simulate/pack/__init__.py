"""Fill a cluster from a trace, as in Weng et al., "Beware of Fragmentation", USENIX ATC 2023."""
