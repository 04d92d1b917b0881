"""Counting how the cluster's workloads stand to each policy."""
