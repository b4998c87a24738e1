"""The differential test: Berth's rules against the real kube-scheduler's. Start with `run`.

run             compares the two on one cluster after another
generator       seeded clusters, each with *probes*: the pending pods that are tried on it
random_pods     their pods' labels and constraints
random_storage  their storage objects
choices         the random choices that those three share
loading         puts a cluster into the API server, and takes it out again
berth           Berth's answers
kube_scheduler  kube-scheduler's answers
report          the disagreements and the totals

docs/benchmarks/differential.md has the results.
"""
