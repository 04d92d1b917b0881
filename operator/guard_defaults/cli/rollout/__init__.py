"""`guard-defaults rollout`: giving the current values to Revisions that exist, in place.

It edits a Revision's annotations, and Knative then replaces that Revision's pods. An *extension*
is a plug-in of the queue-proxy sidecar, such as Security-Guard ("Guard").
"""
