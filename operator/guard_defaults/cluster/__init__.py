"""What we read from Kubernetes and keep: informers, listers and caches."""
