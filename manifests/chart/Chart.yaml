apiVersion: v2
name: guard-defaults
description: Cluster-wide defaults for Knative's queue-proxy extensions, without unwanted Revisions
type: application
version: 0.4.0
appVersion: "0.4.0"
# "-0" admits the suffixes of managed clusters, such as v1.30.3-gke.1.
kubeVersion: ">=1.30.0-0"
keywords: [knative, security-guard, admission-webhook]
