"""How to reach a Kubernetes API server as kubectl does, and how to call it."""
