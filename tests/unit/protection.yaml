# One workload in the namespace shop. Q/ and G/ stand for the prefixes of qpoptions and shorthands.
#   deploys:  one Revision each, with `own` annotations, `pod` fields, the policies `under` which it
#             was made (default: those of now), what was `edited` on the Revision afterwards, and
#             its `share` (default: 100 for the last; a word is a tag); Knative's `labels` that
#             were changed, and the status of its condition `Ready`
#   policies: those of now (default: one that switches Guard on)
#   ready, tokenless, inputs: what is known of the cluster, as in ProtectionInputs
#   about:    the key that activates the extension in question (default: Guard's)
#   gives:    the protection, and its reasons
#   escapes:  whether it gets past Enforce (default: false)

deployed under the policy:
  gives: guarded
switched on by the user, with no policy:
  policies: {}
  deploys: [{own: {G/enabled: "true"}}]
  gives: guarded
any spelling that the extension reads activates it:
  policies: {}
  deploys: [{own: {Q/Guard-Activate-x: "ENABLE=1", POD: Enabled}}]
  gives: guarded
one line that says enable is enough:
  deploys: [{edited: {Q/Guard-activate: disable}}]
  gives: guarded
no Revision is reachable:
  deploys: [{under: {}, share: 0}]
  gives: idle

no policy:
  policies: {}
  gives: unguarded no-policy
only an Audit policy:
  policies: {cluster: {mode: Audit, guard: {enabled: true}}}
  gives: unguarded no-policy
a policy switches it off:
  policies: {cluster: {guard: {enabled: false}}}
  gives: unguarded no-policy
activated, but pod info does not reach it:
  policies: {}
  deploys: [{own: {Q/guard-activate: enable}}]
  gives: unguarded no-policy
Knative mounts pod info everywhere:
  policies: {}
  deploys: [{own: {Q/guard-activate: enable}}]
  inputs: {mounts_pod_info: true}
  gives: guarded
an excluded namespace:
  excluded: true
  deploys: [{under: {}}]
  gives: unguarded excluded
exempt by name:
  policies: &exempt
    cluster: {guard: {enabled: true}}
    free: {mode: Exempt, keepDefaults: false, workloads: [shop/hello]}
  gives: unguarded exempt
exempt, and still running what it had:
  policies: *exempt
  deploys: [{under: {cluster: {guard: {enabled: true}}}}]
  gives: guarded
an exemption comes first among the reasons:
  policies: *exempt
  tokenless: [shop/default]
  gives: unguarded exempt no-token
an exemption that keeps defaults keeps Guard:
  policies: &kept
    cluster: {mode: Enforce, guard: {enabled: true}}
    free: {mode: Exempt, workloads: [shop/hello]}
  gives: guarded
an opt-out under it is exempt:
  policies: *kept
  deploys: [{own: {Q/guard-activate: disable}}]
  gives: unguarded exempt opted-out
a rollback under it is exempt:
  policies: *kept
  deploys: [{under: {}, share: 100}, {share: 0}]
  gives: unguarded exempt old-revision
an exemption excuses nothing from a higher policy:
  policies:
    cluster: {mode: Enforce, priority: 10, guard: {enabled: true}}
    free: {mode: Exempt, workloads: [shop/hello]}
  deploys: [{under: {}}]
  gives: unguarded not-deployed
  escapes: true
opted out:
  deploys: [{own: {Q/guard-activate: disable}}]
  gives: unguarded opted-out
opted out by the shorthand:
  deploys: [{own: {G/enabled: "false"}}]
  gives: unguarded opted-out
a value that only looks like an activation:
  deploys: [{own: {Q/guard-activate: "true"}, under: {}}]
  gives: unguarded opted-out
the user's own value keeps pod info away:
  deploys: [{own: {POD: disabled}}]
  gives: unguarded opted-out
older than the policy:
  deploys: [{under: {}}]
  gives: unguarded not-deployed
pinned to an old Revision:
  deploys: [{under: {}, share: 100}, {share: 0}]
  gives: unguarded old-revision
split with an old Revision:
  deploys: [{under: {}, share: 1}, {share: 99}]
  gives: partly old-revision
an old Revision has a tag:
  deploys: [{under: {}, share: old}, {}]
  gives: partly old-revision
an old Revision that nothing reaches:
  deploys: [{under: {}}, {}]
  gives: guarded
an opt-out that the template has dropped:
  deploys: [{own: {Q/guard-activate: disable}, share: 100}, {share: 0}]
  gives: unguarded old-revision
taken off the running Revision:
  deploys: [{edited: {Q/guard-activate: null}}]
  gives: unguarded old-revision
switched off in place, once the policy was gone:
  policies: {}
  deploys: [{under: {cluster: {guard: {enabled: true}}}, edited: {Q/guard-activate: null}}]
  gives: unguarded no-policy

the default ServiceAccount gives no token:
  tokenless: [shop/default]
  gives: unguarded no-token
its own ServiceAccount gives no token:
  deploys: [{pod: {serviceAccountName: hello}}]
  tokenless: [shop/hello]
  gives: unguarded no-token
other ServiceAccounts give no token:
  deploys: [{pod: {serviceAccountName: hello}}]
  tokenless: [shop/default, other/hello]
  gives: guarded
the pod takes no token:
  deploys: [{pod: {automountServiceAccountToken: false}}]
  gives: unguarded no-token
the pod's field wins over the ServiceAccount's:
  deploys: [{pod: {automountServiceAccountToken: true}}]
  tokenless: [shop/default]
  gives: guarded

use-crd is false on the template:
  deploys: [{own: {G/use-crd: "false"}}]
  gives: unguarded redirected
use-crd is false on the running Revision:
  deploys: [{edited: {Q/guard-config-Use-CRD: "FALSE"}}]
  gives: unguarded redirected
a URL of the user's own:
  deploys: [{own: {Q/guard-config-guard-url: "http://guard-service.knative-serving"}}]
  gives: unguarded redirected
the user spells out Guard's defaults:
  deploys: [{own: {G/use-crd: "true", G/guard-url: "https://guard-service.knative-serving"}}]
  gives: guarded
the user repeats the policy's value:
  policies: &maps {cluster: {guard: {enabled: true, guardianSource: ConfigMap}}}
  deploys: [{own: {G/use-crd: "false"}}]
  gives: guarded
the user's value is Guard's default, but not the policy's:
  policies: *maps
  deploys: [{own: {G/use-crd: "true"}}]
  gives: unguarded redirected
an earlier policy's value is not the user's:
  deploys: [{under: *maps}]
  gives: guarded
a forged record does not make a value ours:
  deploys:
    - edited:
        Q/guard-config-use-crd: "false"
        RECORD: '{"by":{"cluster":{"qpoption.knative.dev/guard-config-use-crd":"false"}},"v":1}'
  gives: unguarded redirected
a policy's URL that could not work, and has been mended:
  policies: {cluster: {guard: {enabled: true, url: "https://a"}}}
  deploys: [{under: {cluster: {guard: {enabled: true, url: "https://a/"}}}}]
  gives: unguarded old-revision
a policy's URL for plain HTTP, which has been mended:
  policies: {cluster: {guard: {enabled: true, url: "https://a"}}}
  deploys: [{under: {cluster: {guard: {enabled: true, url: "http://a"}}}}]
  gives: unguarded old-revision
a policy's URL for plain HTTP, which has been taken out:
  deploys: [{under: {cluster: {guard: {enabled: true, url: "http://a"}}}}]
  gives: unguarded old-revision
a policy's URL that has only been respelt:
  policies: {cluster: {guard: {enabled: true, url: "https://a.svc"}}}
  deploys: [{under: {cluster: {guard: {enabled: true, url: "https://a"}}}}]
  gives: guarded

labelled as another Service's:
  deploys: [{labels: {service: other}}]
  gives: unguarded relabelled
labelled as no Service's:
  deploys: [{labels: {service: null}}]
  gives: unguarded relabelled
a standalone Configuration's Revision, labelled as a Service's:
  kind: Configuration
  deploys: [{labels: {service: other}}]
  gives: unguarded relabelled

Knative says that its pods fail:
  deploys: [{Ready: "False"}]
  gives: unknown failing
its pods are still starting:
  deploys: [{Ready: Unknown}]
  gives: guarded
one Revision fails, and another is known to be off:
  deploys: [{under: {}, share: 50}, {Ready: "False", share: 50}]
  gives: partly old-revision

guarded under Enforce:
  policies: &enforced {cluster: {mode: Enforce, guard: {enabled: true}}}
  gives: guarded
deployed past Enforce, as in a break-glass:
  policies: *enforced
  deploys: [{under: {}}]
  gives: unguarded not-deployed
  escapes: true
deployed past Enforce, and out of reach:
  policies: *enforced
  deploys: [{under: {}, share: 0}]
  gives: idle
an enforced Guard cannot run:
  policies: *enforced
  ready: false
  gives: unguarded cluster-not-ready
  escapes: true
an enforced Guard's pods fail:
  policies: *enforced
  deploys: [{Ready: "False"}]
  gives: unknown failing
  escapes: true
guarded, without another value that is enforced:
  policies: {cluster: {guard: {enabled: true}}, note: {mode: Enforce, templateAnnotations: {k: v}}}
  deploys: [{under: {cluster: {guard: {enabled: true}}}}]
  gives: guarded
  escapes: true

named as the namespace's Guardian:
  name: ns-shop
  gives: unguarded reserved-name
named as another namespace's Guardian:
  name: ns-other
  gives: guarded
a Configuration whose name begins ns.:
  kind: Configuration
  name: ns.x
  gives: unguarded reserved-name
a standalone Configuration:
  kind: Configuration
  gives: guarded

Knative is not set up:
  ready: false
  gives: unguarded cluster-not-ready
several things are wrong:
  deploys: [{under: {}}]
  tokenless: [shop/default]
  ready: false
  gives: unguarded not-deployed no-token cluster-not-ready
the set-up is not known:
  ready: null
  gives: unknown unreadable
what is known to be off stays so:
  deploys: [{under: {}}]
  ready: null
  gives: unguarded not-deployed
ServiceAccounts cannot be read:
  tokenless: null
  gives: unknown unreadable
Routes cannot be read:
  inputs: {sees_traffic: false}
  gives: unknown unreadable
whether pod info is mounted is not known:
  policies: {}
  deploys: [{own: {Q/guard-activate: enable}}]
  inputs: {mounts_pod_info: null}
  gives: unknown unreadable
a Revision that cannot be read:
  deploys: [{edited: {k: [not, text]}}]
  gives: unguarded unreadable

another extension needs no token and no rules:
  policies: {cluster: {qpoptions: {testgate-activate: enable}}}
  deploys: [{own: {G/use-crd: "false"}}]
  tokenless: [shop/default]
  about: qpoption.knative.dev/testgate-activate
  gives: guarded
