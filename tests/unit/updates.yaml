# What becomes of a write to a stored object. Keys are shortened as in creates.yaml.
#
# `stored` and `request` describe an object, by default a Service:
#   has       the template's annotations, or a Revision's own
#   ours      more of them, by source, with the record that lists them
#   record    a record with no values beside it: by source, or as raw text
#   applied   the annotations in the file that kubectl last applied
#   managers  for each entry of managedFields, its operation and then the annotations that it owns
#   tool      the name of one more field manager
#   rollout, modifier, traffic, owner, deleting, and the arguments of tests.support.objects.service
#
# `expected` has the resulting `template` (stored, request, or its annotations as above), or words
# of the refusal. `refused_last` is one that only the validating step may give.

# The user's part of the template is unchanged.
- name: a traffic shift keeps the template after the default changed
  policies: &five {a: {templateAnnotations: {k: 5s}}}
  stored: &two {ours: {a: {k: 2s}}}
  request: {<<: *two, traffic: 50}
  expected: &kept {template: stored}
- name: a label keeps the template after the policy was deleted
  policies: {}
  stored: *two
  request: {<<: *two, labels: {a: b}}
  expected: *kept
- name: a Service that is older than the policy gains nothing from a traffic shift
  policies: &enforce {a: {mode: Enforce, templateAnnotations: {k: 5s}}}
  stored: {}
  request: {traffic: 50}
  expected: *kept
- name: a violator's traffic shift is not refused
  policies: *enforce
  stored: &violator {has: {k: mine}}
  request: {<<: *violator, traffic: 50}
  expected: *kept
- name: the same file without our annotations gets them back
  policies: *five
  stored: {<<: *two, has: {own: x}}
  request: {has: {own: x}}
  expected: *kept
- name: empty metadata is no change
  policies: *five
  stored: *two
  request: {metadata: {creationTimestamp: null, labels: {}}}
  expected: *kept
- name: lastModifier is put back where the spec ends as it is stored
  policies: *five
  stored: {<<: *two, modifier: alice}
  request: {modifier: bob}
  expected: {template: stored, modifier: alice}
- name: lastModifier is the new writer's where the traffic changed
  policies: *five
  stored: {<<: *two, modifier: alice}
  request: {modifier: bob, traffic: 50}
  expected: {template: stored, modifier: bob}
- name: a standalone Configuration is treated as a Service is
  policies: *five
  stored: {<<: *two, kind: Configuration}
  request: {kind: Configuration}
  expected: *kept

# The user's part changed.
- name: a deploy adds, updates and withdraws ours, and keeps theirs
  policies: {a: {templateAnnotations: {k: 5s, new: x, own: default}}}
  stored: &mixed {has: {own: mine}, ours: {a: {k: 2s, gone: x}}}
  request: {<<: *mixed, image: new}
  expected: {template: {has: {own: mine}, ours: {a: {k: 5s, new: x}}}}
- name: the record is gone when no key is ours
  policies: {}
  stored: *two
  request: {<<: *two, image: new}
  expected: {template: {}}
- name: an annotation added is a deploy
  policies: *five
  stored: *two
  request: {<<: *two, has: {own: x}}
  expected: {template: {has: {own: x}, ours: {a: {k: 5s}}}}
- name: an annotation removed is a deploy
  policies: *five
  stored: {<<: *two, has: {own: x}}
  request: *two
  expected: &current {template: {ours: {a: {k: 5s}}}}
- name: a label on the template is a deploy
  policies: *five
  stored: *two
  request: {<<: *two, metadata: {labels: {a: b}}}
  expected: *current
- name: a field removed is a deploy
  policies: *five
  stored: {<<: *two, timeoutSeconds: 5}
  request: *two
  expected: *current
- name: removing one's own value brings the default
  policies: *five
  stored: *violator
  request: {}
  expected: *current
- name: a violator's deploy is refused
  policies: *enforce
  stored: *violator
  request: {<<: *violator, image: new}
  expected: {refused: 'enforces k: "5s", but it is "mine"'}
- name: a traffic shift that Knative's new default makes a deploy is told which field changed
  policies: *enforce
  stored: {<<: *violator, containers: [{image: a}]}
  request: {<<: *violator, traffic: 50, containers: [{image: a, resources: {limits: {cpu: "1"}}}], timeoutSeconds: 9}
  expected: {refused: "since it changes spec.template.spec.containers[0].resources, spec.template.spec.timeoutSeconds"}
- name: a violator's new annotation is refused
  policies: *enforce
  stored: *violator
  request: {has: {k: mine, own: x}}
  expected: {refused: enforces k}
- name: a violator's added list item is refused
  policies: *enforce
  stored: {<<: *violator, volumes: [{name: a}]}
  request: {<<: *violator, volumes: [{name: a}, {name: b}]}
  expected: {refused: enforces k}
- name: a violator's removed list item is refused
  policies: *enforce
  stored: {<<: *violator, volumes: [{name: a}, {name: b}]}
  request: {<<: *violator, volumes: [{name: a}]}
  expected: {refused: enforces k}
- name: taking the token away is refused
  policies: &guard {a: {mode: Enforce, guard: {enabled: true}}}
  stored: &guarded {ours: {a: {Q/guard-activate: enable, POD: enabled}}}
  request: {<<: *guarded, automountServiceAccountToken: false}
  expected: {refused: cannot start}
- name: a violator's file that defaulting may yet complete is left to the validating step
  policies: *enforce
  stored: {<<: *violator, timeoutSeconds: 300, volumes: [{name: a, emptyDir: {}}]}
  request: {<<: *violator, serviceAccountName: "", volumes: [{name: a}]}
  expected: {refused_last: enforces k, warns: enforces k}
- name: so is one whose quantities Knative may yet respell
  policies: *enforce
  stored: {<<: *violator, containers: [{resources: {limits: {cpu: 500m}}}]}
  request: {<<: *violator, containers: [{resources: {limits: {cpu: "0.5"}}}]}
  expected: {refused_last: enforces k, warns: enforces k}
- name: a value that cannot work is refused in a deploy that changes only a quantity
  policies: {a: {guard: {enabled: true}}}
  stored: &crashing
    has: {Q/guard-config-pod-monitor-interval: 500ms}
    containers: [{resources: {limits: {memory: 1Gi}}}]
  request: &more_memory {<<: *crashing, containers: [{resources: {limits: {memory: 2Gi}}}]}
  expected: {refused: makes queue-proxy crash}
- name: under Enforce that is left to the validating step
  policies: {a: {mode: Enforce, strict: false, guard: {enabled: true}}}
  stored: *crashing
  request: *more_memory
  expected: {refused_last: makes queue-proxy crash, warns: makes queue-proxy crash}
- name: an option follows its shorthand
  policies: {}
  stored: {has: {G/use-crd: "true"}, ours: &short {G/use-crd: {Q/guard-config-use-crd: "true"}}}
  request: {has: {G/use-crd: "false"}, ours: *short}
  expected: {template: {has: {G/use-crd: "false"}, ours: {G/use-crd: {Q/guard-config-use-crd: "false"}}}}
- name: an option goes with its shorthand
  policies: {}
  stored: {has: {G/use-crd: "true"}, ours: *short}
  request: {ours: *short}
  expected: {template: {}}

# The rollout annotation.
- name: a first rollout takes the current defaults
  policies: *five
  stored: *two
  request: &rollout {<<: *two, rollout: "1"}
  expected: *current
- name: a later rollout does too, from a file without our annotations
  policies: *five
  stored: *rollout
  request: {rollout: "2"}
  expected: *current
- name: the same rollout value asks for nothing
  policies: *five
  stored: *rollout
  request: *rollout
  expected: *kept
- name: removing the rollout annotation asks for nothing
  policies: *five
  stored: *rollout
  request: *two
  expected: *kept
- name: an empty rollout value asks for nothing
  policies: *five
  stored: *rollout
  request: {<<: *two, rollout: ""}
  expected: *kept
- name: a rollout changes nothing where only the record is behind
  policies: {renamed: {templateAnnotations: {k: 2s}}}
  stored: *two
  request: *rollout
  expected: *kept
- name: a rollout keeps the user's own values
  policies: {a: {templateAnnotations: {k: 5s, own: default}}}
  stored: {<<: *two, has: {own: mine}}
  request: {has: {own: mine}, rollout: "1"}
  expected: {template: {has: {own: mine}, ours: {a: {k: 5s}}}}
- name: a rollout leaves a named Revision alone
  policies: *five
  stored: {<<: *two, revision: hello-a}
  request: {<<: *rollout, revision: hello-a}
  expected: {template: stored, warns: does nothing for a named Revision}
- name: a rollout leaves a Service that is being deleted alone
  policies: *five
  stored: {<<: *two, deleting: true}
  request: {<<: *rollout, deleting: true}
  expected: *kept
- name: a violator's rollout is refused
  policies: *enforce
  stored: *violator
  request: {<<: *violator, rollout: "1"}
  expected: {refused: enforces k}

# A Configuration that a Service owns.
- name: an owned Configuration is never mutated
  policies: *five
  stored: &owned {kind: Configuration, owner: Service}
  request: {<<: *owned, image: new}
  expected: &as_sent {template: request}
- name: nor is a new one
  policies: *five
  request: *owned
  expected: *as_sent
- name: an owned Configuration may lack an enforced value, which its Revision gets
  policies: *enforce
  request: *owned
  expected: *as_sent
- name: it may not contradict one
  policies: *enforce
  stored: *owned
  request: &owned_violator {<<: [*owned, *violator]}
  expected: {refused: it is "mine"}
- name: not even as ours
  policies: *enforce
  request: {<<: [*owned, *two]}
  expected: {refused: it is "2s"}
- name: nor by a shorthand
  policies: *guard
  request: {<<: *owned, has: {G/enabled: "false"}}
  expected: {refused: '"guard.knative.dev/enabled" is "false"'}
- name: an owned violator can be labelled
  policies: *enforce
  stored: *owned_violator
  request: {<<: *owned_violator, labels: {a: b}}
  expected: *kept
- name: an owned violator that defaulting may yet complete is left to the validating step
  policies: *enforce
  stored: {<<: *owned_violator, timeoutSeconds: 300}
  request: *owned_violator
  expected: {refused_last: it is "mine"}

# A template that a tool owns.
- name: a parent's Service is stored as written
  policies: *enforce
  request: &parents {owner: InferenceService}
  expected: *as_sent
- name: so is a parent's Configuration
  policies: *five
  request: {<<: *parents, kind: Configuration}
  expected: *as_sent
- name: so is Terraform's Service, shorthands and all
  policies: *five
  request: {tool: my-TerraForm, has: {G/enabled: "true"}}
  expected: *as_sent
- name: any other field manager is no tool
  policies: *five
  request: {tool: helm}
  expected: *current
- name: a tool's contradicting value is refused at the write
  policies: *guard
  request: {tool: Terraform, has: {G/use-crd: "false"}}
  expected: {refused: no policy sets "guard.knative.dev/use-crd"}
- name: a template that we defaulted before stays until its tool changes it
  policies: *five
  stored: {<<: [*parents, *two]}
  request: *parents
  expected: *kept
- name: it then loses all that is ours, with no warning
  policies: *guard
  stored: {<<: [*parents, *guarded]}
  request: {<<: [*parents, *guarded], has: {own: x}}
  expected: {template: {has: {own: x}}}
- name: the rollout annotation does nothing to it
  policies: *five
  stored: *parents
  request: {<<: *parents, rollout: "1"}
  expected: {template: stored, warns: a template that InferenceService hello owns}

# A Revision.
- name: a new Revision gets what it lacks
  policies: *enforce
  request: &bare {kind: Revision}
  expected: *current
- name: a stored one is never mutated
  policies: *five
  stored: *bare
  request: {kind: Revision, has: {own: x}}
  expected: *as_sent
- name: a new Revision may not contradict Enforce
  policies: *enforce
  request: {<<: *violator, kind: Revision}
  expected: {refused: it is "mine"}
- name: a Revision's record cannot come to claim the team's own option
  policies: *guard
  stored: {kind: Revision, has: {Q/guard-config-use-crd: "false"}}
  request: {kind: Revision, ours: {a: {Q/guard-config-use-crd: "false"}}}
  expected: {refused_last: no policy sets}
- name: nor its own value of an enforced one
  policies: {a: {mode: Enforce, guard: {guardianSource: CRD}}}
  stored: {kind: Revision, has: {Q/guard-config-use-crd: "false"}}
  request: {kind: Revision, ours: {a: {Q/guard-config-use-crd: "false"}}}
  expected: {refused_last: it is "false"}
- name: a Revision's labels under serving.knative.dev cannot be changed
  policies: *guard
  stored: &labelled {kind: Revision, labels: {serving.knative.dev/service: hello}}
  request: {kind: Revision, labels: {serving.knative.dev/service: other}}
  expected: {refused_last: refuses a change of the label}
- name: or taken off
  policies: *guard
  stored: *labelled
  request: *bare
  expected: {refused_last: refuses a change of the label}
- name: except under a policy that is not strict
  policies: {a: {mode: Enforce, strict: false, guard: {enabled: true}}}
  stored: *labelled
  request: *bare
  expected: *as_sent
- name: its other labels can
  policies: *guard
  stored: *labelled
  request: {kind: Revision, labels: {serving.knative.dev/service: hello, mine: x}}
  expected: *as_sent
- name: a Revision that complies can be created
  policies: *enforce
  request: &complies {kind: Revision, has: {k: 5s}}
  expected: *as_sent
- name: a Revision's enforced value cannot be changed
  policies: *enforce
  stored: *complies
  request: &wrong {kind: Revision, has: {k: mine}}
  expected: {refused_last: it is "mine"}
- name: a Revision's enforced value cannot be taken off
  policies: *enforce
  stored: *complies
  request: *bare
  expected: {refused_last: is missing}
- name: a Revision that is older than the policy can be edited
  policies: *enforce
  stored: *wrong
  request: {kind: Revision, has: {k: mine, own: x}}
  expected: *as_sent
- name: a Revision's wrong value can be taken off
  policies: *enforce
  stored: *wrong
  request: *bare
  expected: *as_sent
- name: a Revision cannot gain a wrong value
  policies: *enforce
  stored: *bare
  request: *wrong
  expected: {refused_last: it is "mine"}

# Whose a value is.
- name: a request with no record has written its values itself
  policies: {}
  stored: *two
  request: {has: {k: 2s}, image: new}
  expected: {template: request}
- name: the stored record stands in for an unreadable one
  policies: *five
  stored: *two
  request: {has: {k: 2s}, record: "{damaged", image: new}
  expected: *current
- name: the request's record counts where it has one
  policies: {a: {templateAnnotations: {k: 5s, other: x}}}
  stored: *two
  request: {has: {k: 2s}, ours: {a: {other: x}}, image: new}
  expected: {template: {has: {k: 2s}, ours: {a: {other: x}}}}
- name: a value that differs from the record is the user's
  policies: *five
  stored: *two
  request: {has: {k: 9s}, record: {a: {k: 2s}}}
  expected: {template: {has: {k: 9s}}}
- name: a value in the applied file is the user's
  policies: *five
  stored: *two
  request: {<<: *two, applied: {has: {k: 2s}}, image: new}
  expected: &pinned {template: {has: {k: 2s}}}
- name: unless that file is an export, with the record
  policies: *five
  stored: *two
  request: {<<: *two, applied: *two, image: new}
  expected: *current
- name: or has another value
  policies: *five
  stored: *two
  request: {<<: *two, applied: {has: {k: 9s}}, image: new}
  expected: *current
- name: a pin of one value leaves the others ours
  policies: {a: {templateAnnotations: {k: 5s, example.com/other: new}}}
  stored: &both {ours: {a: {k: 2s, example.com/other: old}}}
  request: {<<: *both, applied: {has: {k: 2s}}, image: new}
  expected: {template: {has: {k: 2s}, ours: {a: {example.com/other: new}}}}
- name: a value that server-side apply owns is the user's
  policies: *five
  stored: *two
  request: {<<: *two, managers: [[Update, RECORD], [Apply, RECORD], [Apply, k]], image: new}
  expected: *pinned
- name: unless its manager owns the record too
  policies: *five
  stored: *two
  request: {<<: *two, managers: [[Apply, k, RECORD], [Apply, other]], image: new}
  expected: *current
- name: pinning the recorded value is no template change
  policies: *five
  stored: *two
  request: {<<: *two, applied: {has: {k: 2s}}}
  expected: *kept
- name: the record grants nothing
  policies: *enforce
  stored: *two
  request: {ours: {a: {k: forged}}, applied: {has: {k: forged}}}
  expected: {refused: it is "forged"}
- name: a long value is ours by its digest
  policies: {}
  stored: &long
    has: {k: "https://guard-service.knative-serving"}
    record: {a: {k: "sha256:ab9478a84953341f6ba97adf18d8177d"}}
  request: {<<: *long, image: new}
  expected: {template: {}}
