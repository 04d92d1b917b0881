# One refused spec for each rule. `field` and `says` are what our own validation reports.
# `schema_says` is what the API server reports with no operator running.
- name: key with its prefix
  spec: {qpoptions: {qpoption.knative.dev/guard-activate: enable}}
  field: spec.qpoptions[qpoption.knative.dev/guard-activate]
  says: has a prefix; leave out qpoption.knative.dev/
  schema_says: qpoption.knative.dev/guard-activate has a prefix
- name: key in upper case
  spec: {qpoptions: {Guard-Activate: enable}}
  field: spec.qpoptions[Guard-Activate]
  says: write it in lower case
  schema_says: Guard-Activate has upper case
- name: key with no action
  spec: {qpoptions: {guard-enabled: enable}}
  field: spec.qpoptions[guard-enabled]
  says: <extension>-activate or <extension>-config-<key>
  schema_says: guard-enabled is not an option
- name: extension with a hyphen
  spec: {qpoptions: {test-gate-activate: enable}}
  field: spec.qpoptions[test-gate-activate]
  says: no hyphen in the extension's name
  schema_says: test-gate-activate is not an option
- name: key that ends in a line break
  spec: {qpoptions: {"guard-activate\n": enable}}
  field: spec.qpoptions[guard-activate\n]
  says: is not an option
  schema_says: spec.qpoptions
- name: key too long
  spec: {qpoptions: {a-config-0123456789012345678901234567890123456789012345678901234: x}}
  field: spec.qpoptions[a-config-0123456789012345678901234567890123456789012345678901234]
  says: at most 63 characters
  schema_says: is too long for an annotation name
- name: activation that does nothing
  spec: {qpoptions: {guard-activate: "true"}}
  field: spec.qpoptions[guard-activate]
  says: '"true" does not activate an extension; use "enable" or "disable"'
  schema_says: guard-activate has a value that does not activate an extension
- name: unquoted value
  spec: {qpoptions: {guard-config-monitor-pod: true}}
  field: spec.qpoptions[guard-config-monitor-pod]
  says: must be a string
  schema_says: must be of type string
- name: duration with no unit
  spec: {guard: {podMonitorInterval: "5"}}
  field: spec.guard.podMonitorInterval
  says: is not a duration
  schema_says: is not a duration
- name: duration in days, as a qpoption
  spec: {qpoptions: {guard-config-guardian-sync-interval: 1d}}
  field: spec.qpoptions[guard-config-guardian-sync-interval]
  says: is not a duration
  schema_says: guard-config-guardian-sync-interval is not a duration
- name: duration past what Go can hold
  spec: {guard: {guardianSyncInterval: 9999999999h}}
  field: spec.guard.guardianSyncInterval
  says: is out of range
  schema_says: is out of range
- name: pod monitor too short
  spec: {guard: {podMonitorInterval: 1999ms}}
  field: spec.guard.podMonitorInterval
  says: under 2s, Guard never checks the pod
  schema_says: under 2s, Guard never checks the pod
- name: pod monitor too short, as a qpoption
  spec: {qpoptions: {guard-config-pod-monitor-interval: 1s}}
  field: spec.qpoptions[guard-config-pod-monitor-interval]
  says: under 2s
  schema_says: under 2s
- name: sync too short
  spec: {guard: {guardianSyncInterval: 500ms}}
  field: spec.guard.guardianSyncInterval
  says: under 1s, Guard crashes
  schema_says: under 1s, Guard crashes
- name: URL with no scheme
  spec: {guard: {url: guard-service.knative-serving}}
  field: spec.guard.url
  says: is not an http or https URL
  schema_says: is not an http or https URL
- name: URL with a bad port, as a qpoption
  spec: {qpoptions: {guard-config-guard-url: "https://guard-service:65536"}}
  field: spec.qpoptions[guard-config-guard-url]
  says: is not an http or https URL
  schema_says: is not an http or https URL
- name: activation set differently in both
  spec: {guard: {enabled: true}, qpoptions: {guard-activate: disable}}
  field: spec.qpoptions[guard-activate]
  says: differs from guard.enabled
  schema_says: differs from guard.enabled
- name: source set differently in both
  spec: {guard: {guardianSource: ConfigMap}, qpoptions: {guard-config-use-crd: "true"}}
  field: spec.qpoptions[guard-config-use-crd]
  says: differs from guard.guardianSource
  schema_says: differs from guard.guardianSource
- name: interval set differently in both
  spec: {guard: {podMonitorInterval: 2s}, qpoptions: {guard-config-pod-monitor-interval: 3s}}
  field: spec.qpoptions[guard-config-pod-monitor-interval]
  says: differs from guard.podMonitorInterval
  schema_says: differs from guard.podMonitorInterval
- name: In with no values
  spec: {guard: {enabled: true}, namespaceSelector: {matchExpressions: [{key: a, operator: In}]}}
  field: spec.namespaceSelector.matchExpressions[0].values
  says: In and NotIn need at least one value
  schema_says: In and NotIn need at least one value
- name: Exists with values
  spec:
    guard: {enabled: true}
    objectSelector: {matchExpressions: [{key: a, operator: Exists, values: [b]}]}
  field: spec.objectSelector.matchExpressions[0].values
  says: Exists and DoesNotExist take none
  schema_says: Exists and DoesNotExist take none
- name: unknown operator
  spec: {guard: {enabled: true}, objectSelector: {matchExpressions: [{key: a, operator: Equals}]}}
  field: spec.objectSelector.matchExpressions[0].operator
  says: must be 'In', 'NotIn', 'Exists' or 'DoesNotExist'
  schema_says: 'Unsupported value: "Equals"'
- name: bad label key
  spec: {guard: {enabled: true}, objectSelector: {matchLabels: {my team: a}}}
  field: spec.objectSelector.matchLabels[my team]
  says: is not a label key
  schema_says: my team is not a label key
- name: bad label key in an expression
  spec: {guard: {enabled: true}, objectSelector: {matchExpressions: [{key: a/b/c, operator: Exists}]}}
  field: spec.objectSelector.matchExpressions[0].key
  says: is not a label key
  schema_says: is not a label key
- name: bad label value
  spec: {guard: {enabled: true}, namespaceSelector: {matchLabels: {team: a b}}}
  field: spec.namespaceSelector.matchLabels[team]
  says: must match
  schema_says: should match
- name: labels without matchLabels
  spec: {guard: {enabled: true}, namespaceSelector: {team: a}}
  field: spec.namespaceSelector.team
  says: unknown field
  schema_says: unknown field "spec.namespaceSelector.team"
- name: bad annotation key
  spec: {templateAnnotations: {"-x": a}}
  field: spec.templateAnnotations[-x]
  says: is not an annotation key
  schema_says: -x is not an annotation key
- name: annotation in knative.dev
  spec: {templateAnnotations: {knative.dev/x: a}}
  field: spec.templateAnnotations[knative.dev/x]
  says: is in knative.dev
  schema_says: is in knative.dev
- name: annotation in a subdomain, in another case
  spec: {templateAnnotations: {Autoscaling.Knative.DEV/min-scale: "1"}}
  field: spec.templateAnnotations[Autoscaling.Knative.DEV/min-scale]
  says: is in knative.dev
  schema_says: is in knative.dev
- name: sets nothing
  spec: {mode: Enforce, guard: {}, qpoptions: {}}
  field: spec
  says: the policy sets nothing
  schema_says: the policy sets nothing
- name: sets only a null
  spec: {qpoptions: {guard-activate: null}}
  field: spec
  says: the policy sets nothing
  schema_says: the policy sets nothing
- name: Exempt that sets something
  spec: {mode: Exempt, workloads: [a/b], guard: {enabled: false}}
  field: spec
  says: an Exempt policy sets nothing
  schema_says: an Exempt policy sets nothing
- name: Exempt for nobody in particular
  spec: {mode: Exempt, reason: SEC-1}
  field: spec
  says: must say whom it is for
  schema_says: must say whom it is for
- name: Exempt with empty selectors
  spec: {mode: Exempt, namespaceSelector: {matchLabels: {}}, objectSelector: {matchExpressions: []}}
  field: spec
  says: must say whom it is for
  schema_says: must say whom it is for
- name: Exempt whose only label is null
  spec: {mode: Exempt, namespaceSelector: {matchLabels: {team: null}}}
  field: spec
  says: must say whom it is for
  schema_says: must say whom it is for
- name: unknown mode
  spec: {mode: enforce, guard: {enabled: true}}
  field: spec.mode
  says: must be 'Default', 'Enforce', 'Audit' or 'Exempt'
  schema_says: 'Unsupported value: "enforce"'
- name: misspelled field
  spec: {guard: {enable: true, monitorPod: true}}
  field: spec.guard.enable
  says: did you mean "enabled"?
  schema_says: unknown field "spec.guard.enable"
- name: priority out of range
  spec: {priority: 2147483648, guard: {enabled: true}}
  field: spec.priority
  says: less than or equal to 2147483647
  schema_says: less than or equal to
- name: number in quotes
  spec: {priority: "10", guard: {enabled: true}}
  field: spec.priority
  says: must be a whole number, without quotes
  schema_says: must be of type integer
- name: true in quotes
  spec: {guard: {enabled: "true"}}
  field: spec.guard.enabled
  says: must be true or false, without quotes
  schema_says: must be of type boolean
- name: singular group
  spec: {guard: {enabled: true}, requiredAPIs: [[{group: [a], versions: [v1], kinds: [A]}]]}
  field: spec.requiredAPIs[0][0].group
  says: did you mean "groups"?
  schema_says: needs "groups", a list (not "group")
- name: singular kind
  spec: {guard: {enabled: true}, requiredAPIs: [[{groups: [a], versions: [v1], kind: A}]]}
  field: spec.requiredAPIs[0][0].kind
  says: did you mean "kinds"?
  schema_says: needs "kinds", a list (not "kind")
- name: empty versions
  spec: {guard: {enabled: true}, requiredAPIs: [[{groups: [a], versions: [], kinds: [A]}]]}
  field: spec.requiredAPIs[0][0].versions
  says: must not be empty
  schema_says: spec.requiredAPIs[0][0].versions
- name: no alternatives
  spec: {guard: {enabled: true}, requiredAPIs: [[]]}
  field: spec.requiredAPIs[0]
  says: must not be empty
  schema_says: should have at least 1 items
- name: version in the group
  spec: {guard: {enabled: true}, requiredAPIs: [[{groups: [apps/v1], versions: [v1], kinds: [A]}]]}
  field: spec.requiredAPIs[0][0].groups[0]
  says: must match
  schema_says: should match
- name: a workload with no namespace
  spec: {mode: Exempt, workloads: [cart]}
  field: spec.workloads[0]
  says: is not of the form namespace/name
  schema_says: is not of the form namespace/name
- name: an empty list of workloads, which must not stand for all
  spec: {mode: Exempt, workloads: []}
  field: spec.workloads
  says: must not be empty
  schema_says: should have at least 1 items
- name: an expiry with no zone
  spec: {mode: Exempt, workloads: [a/b], expires: "2030-03-01"}
  field: spec.expires
  says: is not an RFC 3339 time with a zone
  schema_says: is not an RFC 3339 time with a zone
- name: an expiry on a policy that is no exemption
  spec: {guard: {enabled: true}, expires: "2030-03-01T00:00:00Z"}
  field: spec.expires
  says: only an Exempt policy can expire
  schema_says: only an Exempt policy can expire
- name: strict under Default
  spec: {guard: {enabled: true}, strict: true}
  field: spec.strict
  says: only an Enforce or Audit policy can be strict
  schema_says: only an Enforce or Audit policy can be strict
- name: keepDefaults under Enforce
  spec: {mode: Enforce, guard: {enabled: true}, keepDefaults: true}
  field: spec.keepDefaults
  says: only an Exempt policy can keep defaults
  schema_says: only an Exempt policy can keep defaults
