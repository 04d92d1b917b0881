"""The promises, over random histories of policy changes and writes."""

import copy
import json

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from guard_defaults.api.names import LAST_APPLIED
from tests.support import deciding, knative
from tests.support.deciding import resolution
from tests.support.objects import ACTIVATE, RECORD, ROLLOUT, annotations, service, values

KEYS = ["example.com/a", "example.com/b"]
OTHER_SPELLING = "qpoption.knative.dev/Guard-Activate-x"

switches = st.sampled_from(["enable", "disable"])
words = st.sampled_from(["one", "two", "long" * 20])
priorities = st.integers(0, 1)
specs = st.fixed_dictionaries(
    {"mode": st.just("Exempt"), "priority": priorities, "keepDefaults": st.booleans()}
).map(lambda spec: spec | deciding.EVERYONE) | st.fixed_dictionaries(
    {
        "mode": st.sampled_from(["Default", "Default", "Enforce", "Audit"]),
        "priority": priorities,
        "templateAnnotations": st.dictionaries(st.sampled_from(KEYS), words, min_size=1),
    },
    optional={"qpoptions": st.fixed_dictionaries({"guard-activate": switches})},
)
own_annotations = st.fixed_dictionaries(
    {}, optional={KEYS[0]: words, ACTIVATE: switches, OTHER_SPELLING: switches}
)
users = st.sampled_from(["alice", "bob"])
styles = st.sampled_from(["apply", "replace"])


class History(RuleBasedStateMachine):
    """One Service, written to by two users, while an admin changes the policies."""

    @initialize(ours_first=st.booleans())
    def start(self, ours_first):
        self.ours_first = ours_first
        self.specs = {}
        self.stored = None
        self.manifest = None
        self.style = None
        self.count = 0

    @rule(name=st.sampled_from("abc"), spec=st.none() | specs)
    def change_policy(self, name, spec):
        self.specs.pop(name, None)
        if spec:
            self.specs[name] = spec

    @rule(own=own_annotations, style=styles, user=users)
    def deploy(self, own, style, user):
        self.count += 1
        # One tool manages a Service, as a second one would not know what the first had set.
        style = self.style or style
        manifest = service(annotations=own or None, image=f"app:{self.count}")
        if not self.write(self.request(manifest, style), user):
            assert any(spec["mode"] == "Enforce" for spec in self.specs.values())
            return
        assert own.items() <= values(self.stored).items()
        fresh = deciding.default(resolution(self.specs), manifest, None).object
        assert values(self.stored) == values(fresh)
        self.assert_enforced()
        self.manifest, self.style = manifest, style

    @precondition(lambda self: self.stored)
    @rule(user=users)
    def same_file_again(self, user):
        self.assert_template_stays(self.request(self.manifest, self.style), user)

    @precondition(lambda self: self.stored)
    @rule(user=users, record=st.sampled_from(["keep", "drop", "damage"]))
    def shift_traffic(self, user, record):
        self.count += 1
        request = copy.deepcopy(self.stored)
        request["spec"]["traffic"] = [{"tag": f"t{self.count}", "percent": 100}]
        if record != "keep" and annotations(request).pop(RECORD, None) and record == "damage":
            annotations(request)[RECORD] = "{damaged"
        self.assert_template_stays(request, user)

    @precondition(lambda self: self.stored)
    @rule(user=users)
    def roll_out_twice(self, user):
        def request():
            self.count += 1
            obj = copy.deepcopy(self.stored)
            obj["metadata"]["annotations"][ROLLOUT] = str(self.count)
            return obj

        if self.write(request(), user):
            self.assert_enforced()
            self.assert_template_stays(request(), user)

    def assert_template_stays(self, request, user):
        before = self.stored["spec"]["template"]
        assert self.write(request, user)
        assert self.stored["spec"]["template"] == before

    def assert_enforced(self):
        for key, policy in resolution(self.specs).enforced.items():
            spellings = [key, OTHER_SPELLING] if key == ACTIVATE else [key]
            found = {annotations(self.stored).get(each) for each in spellings} - {None}
            assert found == {policy.annotations[key]}

    def request(self, manifest, style):
        """The object that reaches admission when this tool sends the manifest."""
        obj = copy.deepcopy(manifest)
        kept = dict(self.stored["metadata"]["annotations"]) if self.stored else {}
        if style == "apply":
            if self.stored:
                last = annotations(json.loads(kept[LAST_APPLIED]))
                others = {k: v for k, v in annotations(self.stored).items() if k not in last}
                obj["spec"]["template"]["metadata"] = {"annotations": others | annotations(obj)}
            kept[LAST_APPLIED] = json.dumps(manifest)
        obj["metadata"]["annotations"] = kept
        return obj

    def write(self, obj, user):
        """Admission as the API server runs it. False if we refuse."""
        matched = resolution(self.specs)
        shuffled = resolution(dict(reversed(self.specs.items())))
        request = {"oldObject": self.stored, "userInfo": {"username": user}}
        for step in (["ours", "knative"] if self.ours_first else ["knative", "ours"]) * 2:
            if step == "knative":
                obj = copy.deepcopy(obj)
                knative.mutate(obj, request)
                continue
            outcome = deciding.default(matched, obj, self.stored)
            assert deciding.default(shuffled, obj, self.stored) == outcome
            if outcome.refusals:
                return False
            obj = outcome.object
            assert deciding.default(matched, obj, self.stored).object == obj
        if deciding.check(matched, obj, self.stored).refusals:
            return False
        knative.validate(obj, request)
        self.stored = obj
        return True


TestHistories = History.TestCase
TestHistories.settings = settings(max_examples=250, stateful_step_count=15)
