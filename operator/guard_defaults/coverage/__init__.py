"""Which workloads comply with the policies, and on which Security-Guard runs. No I/O.

The operator's status and the `report` command both compute their answers here, in this order:

1. `transforms` reduces each Knative object to a small summary.
2. `index` joins the summaries into workloads, each with the Revisions that get its traffic.
3. `assessment` finds a workload's policies, and `compliance` compares its Revisions with them.
4. `protection` says whether Guard runs on those Revisions. It asks `readiness` whether the cluster
   can run Guard at all, which `prerequisites` works out from the facts in `installation`.
"""
