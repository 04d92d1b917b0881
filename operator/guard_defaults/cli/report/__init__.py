"""`guard-defaults report`: whether Guard protects each workload, and what to do where it does not.

`reading` takes a snapshot of the cluster, and `rows` gathers the facts about each workload. From
those, `diagnosis` picks the one of the `causes` that says why the workload is as it is. `table`,
`advice`, `details` and `formats` print that, and decide nothing.

Guard is Knative's Security-Guard, and a *Guardian* is the resource that holds its rules. A *deploy*
is a write that changes a template. A Revision is *reachable* if it has a share of the traffic or a
tag. The *proposal* is the policies of `--policies`, taken as applied. A *trial* is what an Audit
policy would do if its mode were Enforce.
"""
