"""`berth simulate trace`: a job history, replayed under Berth and under models of simple rules."""
