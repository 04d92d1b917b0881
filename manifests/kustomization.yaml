# The install without Helm: `kubectl apply -k manifests`.
# Uninstall with `kubectl delete -f manifests/install.yaml`. `delete -k` would take the CRD too, and
# with it every policy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  # The chart's copy, since kustomize reads nothing above this folder.
  - chart/crds/guarddefaults.guard.security.knative.dev.yaml
  - install.yaml
images:
  - name: registry.example.com/guard-defaults
    # No image is published. Put yours here.
    newName: registry.example.com/team/guard-defaults
