# What a new Service gets. In keys, Q/ is qpoption.knative.dev/, G/ is guard.knative.dev/, and
# POD is features.knative.dev/queueproxy-podinfo. `gains` is all that is added besides the record.
- name: qpoptions come with pod info
  policies: {a: {qpoptions: {guard-activate: enable, guard-config-pod-monitor-interval: 2s}}}
  gains: {Q/guard-activate: enable, Q/guard-config-pod-monitor-interval: 2s, POD: enabled}
- name: every guard field is written, false and empty too
  policies:
    a:
      guard: {enabled: false, podMonitorInterval: 2s, guardianSyncInterval: 1m, monitorPod: false,
              guardianSource: ConfigMap, url: ""}
      templateAnnotations: {example.com/a: ""}
  gains:
    Q/guard-activate: disable
    Q/guard-config-pod-monitor-interval: 2s
    Q/guard-config-guardian-sync-interval: 1m
    Q/guard-config-monitor-pod: "false"
    Q/guard-config-use-crd: "false"
    Q/guard-config-guard-url: ""
    example.com/a: ""
- name: a Service that disables Guard stays disabled, with no pod info
  policies: &on {a: {guard: {enabled: true}}}
  has: {Q/guard-activate: disable}
  gains: {}
- name: the user's value wins in another case
  policies: *on
  has: {QPOption.Knative.dev/Guard-Activate: disable}
  gains: {}
- name: the user's value wins with a suffix
  policies: *on
  has: {Q/guard-activate-please: disable}
  gains: {}
- name: pod info follows the user's own enable
  policies: *on
  has: {Q/Guard-Activate: Enable=x}
  gains: {POD: enabled}
- name: one enable among several is enough for pod info
  policies: *on
  has: {Q/guard-activate: disable, Q/guard-activate-x: enable}
  gains: {POD: enabled}
- name: pod info does not follow an activation that no policy makes
  policies: {a: {guard: {enabled: false}}}
  has: {Q/guard-activate: enable}
  gains: {}
- name: the user's pod info stays, with a warning
  policies: *on
  has: {POD: disabled}
  gains: {Q/guard-activate: enable}
  warns: may not see their options
- name: an empty value is the user's
  policies: {a: {templateAnnotations: {example.com/a: x}}}
  has: {example.com/a: ""}
  gains: {}
- name: other annotations are told apart by case
  policies: {a: {templateAnnotations: {example.com/a: x}}}
  has: {example.com/A: y}
  gains: {example.com/a: x}
- name: no token is a warning under Default
  policies: *on
  token: false
  gains: &guarded {Q/guard-activate: enable, POD: enabled}
  warns: stops Guard from starting
- name: true is not enable
  policies: {}
  has: {Q/guard-activate: "true"}
  gains: {}
  warns: does not activate Guard

- name: priority decides each key by itself
  policies:
    low: {templateAnnotations: {a: low, b: low}}
    top: {priority: 1, templateAnnotations: {a: top}}
  gains: {a: top, b: low}
- name: at equal priority Enforce beats Default
  policies:
    a: {templateAnnotations: {k: default}}
    z: {mode: Enforce, templateAnnotations: {k: enforce}}
  gains: {k: enforce}
- name: then the first name wins
  policies: {b: {templateAnnotations: {k: b}}, a: {templateAnnotations: {k: a}}}
  gains: {k: a}
- name: a higher Default with another value hands an enforced key back to the user
  policies:
    a: {mode: Enforce, templateAnnotations: {k: enforced}}
    b: {priority: 1, templateAnnotations: {k: default}}
  has: {k: mine}
  gains: {}
- name: one that repeats the enforced value does not
  policies:
    a: {mode: Enforce, guard: {enabled: true}}
    b: {priority: 1, guard: {enabled: true, podMonitorInterval: 2s}}
  has: {Q/guard-activate: disable}
  refused: GuardDefaults "a" enforces
- name: an exemption that keeps no defaults hides its own priority and lower, whatever the names
  policies:
    a: {mode: Enforce, priority: 5, templateAnnotations: {same: x}}
    audit: {mode: Audit, priority: 5, templateAnnotations: {audited: x}}
    b: {priority: 6, templateAnnotations: {higher: x}}
    c: {priority: 4, templateAnnotations: {lower: x}}
    z: {mode: Exempt, priority: 5, keepDefaults: false,
        objectSelector: {matchExpressions: [{key: none, operator: DoesNotExist}]}}
  gains: {higher: x}

- name: Enforce fills in what is absent
  policies: &enforced {a: {mode: Enforce, guard: {enabled: true, url: "https://a"}}}
  gains: {Q/guard-activate: enable, Q/guard-config-guard-url: "https://a", POD: enabled}
- name: Enforce accepts what the extension reads as the same
  policies: *enforced
  has: {Q/GUARD-activate: ENABLE, Q/guard-config-guard-url: "https://A=b", POD: Enabled}
  gains: {}
- name: Enforce names the policy, the key, both values and the way out
  policies: *enforced
  has: {Q/guard-activate: disable}
  refused: >-
    GuardDefaults "a" enforces qpoption.knative.dev/guard-activate: "enable", but it is "disable";
    remove that annotation or match it, or ask for an exemption
- name: Enforce refuses a second spelling
  policies: *enforced
  has: {Q/guard-config-guard-url: "https://a", Q/guard-config-Guard-URL: "https://b"}
  refused: '"qpoption.knative.dev/guard-config-Guard-URL" is "https://b"'
- name: Enforce refuses letters that Go lower-cases to ASCII
  policies: *enforced
  has: {"qpopt\u0130on.\u212Anative.dev/guard-conf\u0130g-guard-url": "https://b"}
  refused: is "https://b"
- name: Enforce of disable refuses an activation with a suffix
  policies: {a: {mode: Enforce, guard: {enabled: false}}}
  has: {Q/guard-activate: disable, Q/guard-activate-x: enable}
  refused: '"qpoption.knative.dev/guard-activate-x" is "enable"'
- name: Enforce refuses pod info switched off
  policies: *enforced
  has: {POD: disabled}
  refused: 'queueproxy-podinfo: "enabled", but it is "disabled"'
- name: pod info is enforced even where a higher Default also brings it
  policies:
    a: {priority: 9, qpoptions: {other-activate: enable}}
    b: {mode: Enforce, guard: {enabled: true}}
  has: {POD: disabled}
  refused: GuardDefaults "b" enforces features.knative.dev/queueproxy-podinfo
- name: Enforce refuses no token
  policies: *enforced
  token: false
  refused: "cannot start with automountServiceAccountToken: false"
- name: other extensions need no token
  policies: {a: {mode: Enforce, qpoptions: {other-activate: enable}}}
  token: false
  gains: {Q/other-activate: enable, POD: enabled}
- name: a forged record does not get a value past Enforce
  policies: {a: {mode: Enforce, guard: {enabled: true}}}
  has:
    Q/guard-activate: disable
    guard.security.knative.dev/defaulted: '{"v":1,"by":{"a":{"qpoption.knative.dev/guard-activate":"disable"}}}'
  gains: *guarded
- name: a forged record does not cost the user an annotation of Knative's
  policies: {}
  has:
    autoscaling.knative.dev/min-scale: "1"
    guard.security.knative.dev/defaulted: '{"v":1,"by":{"a":{"autoscaling.knative.dev/min-scale":"1"}}}'
  gains: {}

- name: Audit warns of what it would set
  policies: &audit {a: {mode: Audit, guard: {enabled: true}}}
  gains: {}
  warns: 'GuardDefaults "a" (Audit) would set qpoption.knative.dev/guard-activate: "enable"'
- name: Audit warns of what it would refuse
  policies: *audit
  has: {Q/guard-activate: disable}
  gains: {}
  warns: would refuse this
- name: Audit takes no key from a lower policy, and is silent where that gives its value
  policies: {a: {mode: Audit, priority: 9, guard: {enabled: true}}, b: {guard: {enabled: true}}}
  gains: *guarded

- name: the user's annotations work with no policy
  policies: {}
  has: {G/enabled: "true", G/pod-monitor-interval: 9s}
  gains: {Q/guard-activate: enable, Q/guard-config-pod-monitor-interval: 9s, POD: enabled}
- name: the user's annotation beats a Default
  policies: *on
  has: {G/enabled: "false"}
  gains: {Q/guard-activate: disable}
- name: the user's annotation does not beat Enforce
  policies: *enforced
  has: {G/enabled: "false"}
  refused: '"guard.knative.dev/enabled" is "false"'
- name: an annotation that agrees with the raw option adds only pod info
  policies: {}
  has: {G/enabled: "true", Q/Guard-Activate: enable}
  gains: {POD: enabled}
- name: an annotation that contradicts the raw option is refused
  policies: {}
  has: {G/enabled: "true", Q/Guard-Activate: disable}
  refused: contradicts "qpoption.knative.dev/Guard-Activate"
- name: two spellings of an annotation that disagree are refused
  policies: {}
  has: {G/enabled: "true", G/Enabled: "false"}
  refused: contradicts
- name: enabled takes only true and false
  policies: {}
  has: {G/enabled: "yes"}
  refused: use "true" or "false"
- name: an annotation whose option would be too long is refused
  policies: {}
  has: {G/a12345678901234567890123456789012345678901234567890: x}
  refused: makes no valid annotation name
- name: an unknown key is written, with a suggestion
  policies: {}
  has: {G/monitor-pods: "true"}
  gains: {Q/guard-config-monitor-pods: "true"}
  warns: did you mean "monitor-pod"?
- name: a value that Guard would misread is written, with a warning
  policies: {}
  has: {G/pod-monitor-interval: 1s}
  gains: {Q/guard-config-pod-monitor-interval: 1s}
  warns: '"guard.knative.dev/pod-monitor-interval": "1s" is out of range'
- name: a refusal names every faulty annotation
  policies: {}
  has: {G/a b: x, G/enabled: "yes", G/z z: x}
  refused: '"guard.knative.dev/z z" makes no valid'
- name: any extension's idle activation gets a warning
  policies: {}
  has: {a: b, Q/other-activate: "true"}
  gains: {}
  warns: does not activate extension other; use "enable" or "disable"
- name: Enforce tells the values of other annotations apart by case
  policies: {a: {mode: Enforce, templateAnnotations: {k: x}}}
  has: {k: X}
  refused: but it is "X"

- name: strict refuses the user's own option for its extension, in any spelling
  policies: &strict {a: {mode: Enforce, guard: {enabled: true}}}
  has: {Q/Guard-Config-Use-CRD: "false"}
  refused: no policy sets "qpoption.knative.dev/Guard-Config-Use-CRD"
- name: strict refuses it as a shorthand too
  policies: *strict
  has: {G/guard-url: "https://b"}
  refused: no policy sets "guard.knative.dev/guard-url"
- name: strict still refuses a wrong value
  policies: *strict
  has: {Q/guard-activate: disable}
  refused: but it is "disable"
- name: strict leaves other extensions, and the options that a policy sets, alone
  policies: {<<: *strict, b: {guard: {monitorPod: true}}}
  has: {Q/other-config-a: b, Q/guard-config-monitor-pod: "false"}
  gains: *guarded
- name: a strict Audit only warns
  policies: {a: {mode: Audit, guard: {enabled: true}}}
  has: {G/use-crd: "false"}
  gains: {Q/guard-config-use-crd: "false"}
  warns: would refuse this

- name: a refusal gives its policy's contact
  policies: {a: {mode: Enforce, contact: "#help", guard: {enabled: true}}}
  has: {Q/guard-activate: disable}
  refused: "ask for an exemption (contact: #help)"
- name: so does the warning about a token
  policies: &contact {a: {contact: "#help", guard: {enabled: true}}}
  token: false
  gains: *guarded
  warns: "serves unguarded (contact: #help)"
- name: and the one about pod info
  policies: *contact
  has: {POD: disabled}
  gains: {Q/guard-activate: enable}
  warns: "their options (contact: #help)"
- name: a shorthand's warning needs no policy
  policies: {}
  token: false
  has: {G/enabled: "true"}
  gains: *guarded
  warns: serves unguarded

# Values that cannot do what they say.
- name: true is refused in place of a default, with the value to write
  policies: *on
  has: {Q/guard-activate: "true"}
  refused: '"true" does not activate Guard; use "enable" or "disable"'
- name: so is any other word, in any spelling, where a policy gives Guard any value
  policies: {a: {guard: {monitorPod: true}}}
  has: {Q/Guard-Activate-x: "On"}
  refused: '"On" does not activate Guard'
- name: so is it where only a shorthand gives Guard a value
  policies: {}
  has: {Q/guard-activate: enabled, G/monitor-pod: "true"}
  refused: '"enabled" does not activate Guard'
- name: a word for off does what it says, and only gets a warning
  policies: *on
  has: {Q/guard-activate: "false"}
  gains: {}
  warns: use "enable" or "disable"
- name: an extension that no policy gives a value is only warned of
  policies: *on
  has: {Q/other-activate: "yes"}
  gains: *guarded
  warns: does not activate extension other
- name: an interval under a second is refused
  policies: *on
  has: {Q/guard-config-pod-monitor-interval: 500ms}
  refused: '"500ms" makes queue-proxy crash; use "2s" or more'
- name: so is a zero, in the shorthand that the user wrote
  policies: {}
  has: {G/guardian-sync-interval: "0"}
  refused: '"guard.knative.dev/guardian-sync-interval": "0" makes queue-proxy crash'
- name: so is one with a sign
  policies: *on
  has: {Q/guard-config-guardian-sync-interval: -.5S}
  refused: makes queue-proxy crash
- name: a URL at which Guard cannot reach guard-service is warned of
  policies: *on
  has: {Q/guard-config-guard-url: "https://a/"}
  gains: {Q/guard-activate: enable, POD: enabled}
  warns: ends in a slash
