"""Queues: quota, limits and fair share, in a tree, after KAI Scheduler's model.

A quota is what a queue is guaranteed, and a limit the most that it may have. What quotas leave over
is divided by priority and weight, which gives each queue its fair share. This package keeps the
figures and answers questions on them; the engine and preemption act on the answers.

    registry      `Queues`, the entry point: which queues exist, and which pods they accept
    tree          parents and children, and why a queue is not ready
    orphans       which pods count as borrowers, for want of a queue that is ready
    usage         what each queue has and requests
    user_usage    what each user has in each queue
    user_turns    when each user last had a job started
    budgets       how much of its budget of GPU time a queue has used
    limits        whether pods would exceed a limit
    fair_share    each queue's share, and how its usage compares with quota and share
    entitlement   which of two queues has the better right to the same room
    past_usage    decayed usage, which lowers the share of a queue that has had much
    order         which queue's and which user's pods are tried next
    status        the figures for a Queue's status
    mistakes      warnings about a Queue that is valid, but probably not as meant
"""
