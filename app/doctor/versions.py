"""Check the versions of the cluster and of Berth's own kube-scheduler."""

import re

from app.doctor.findings import CheckResult

OLDEST, NEWEST_TESTED = 31, 34


def judge_versions(cluster: str, scheduler_image: str) -> CheckResult:
    """Check both versions. kube-scheduler may be one minor behind, and never ahead."""
    tag = scheduler_image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    ours, theirs = _minor(tag), _minor(cluster)
    words = f"Kubernetes is {cluster}" + (f", and Berth's kube-scheduler {tag}" if tag else "")
    follow = "run helm upgrade with scheduler.image.tag unset, and it follows the cluster"
    if theirs is None or (scheduler_image and ours is None):
        return CheckResult("warning", f"{words}; the versions cannot be compared")
    if theirs < OLDEST:
        return CheckResult("failed", words, f"Berth needs Kubernetes 1.{OLDEST} or later")
    if ours is not None and not 0 <= theirs - ours <= 1:
        return CheckResult("failed", f"{words}: Kubernetes does not support that skew", follow)
    if ours is not None and ours < theirs:
        return CheckResult("warning", f"{words}: it cannot fall further behind", follow)
    if theirs > NEWEST_TESTED:
        return CheckResult("warning", f"{words}; Berth is tested up to 1.{NEWEST_TESTED}")
    return CheckResult("ok", words)


def _minor(version: str) -> int | None:
    match = re.match(r"v?1\.([0-9]+)", version)
    return int(match[1]) if match else None
