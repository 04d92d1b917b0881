"""`guard-defaults report`: how each workload, and the Revisions that serve it, stand."""
