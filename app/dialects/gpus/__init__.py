"""Read what pods ask of GPUs and what nodes have: shares, MIG, DRA, links and NUMA zones."""
