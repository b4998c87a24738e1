"""Accounting: how much GPU time each Queue, namespace and user has had, by day.

    records    an account, its GPU time, and a day's record as it is stored
    meter      the pods' runs, and the GPU time that they come to between two moments
    ledger     the days that have been counted, and the gaps in them
    periods    days and budget periods, in UTC

GPU time is counted up to a moment, which is stored in one write with the totals. The next leader
goes on from that moment, so nothing is counted twice. Times are Unix times.
"""
