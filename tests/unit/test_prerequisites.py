import pytest

from guard_defaults.controller.status.prerequisites import Setup, Unreadable, verdict
from tests.support.deciding import policy_set

GUARD = {"guard": {"enabled": True}}
OTHER = {"qpoptions": {"other-activate": "enable"}}
IMAGE, AUDIENCES = "queue-sidecar-image", "queue-sidecar-token-audiences"
DEPLOYMENT = {IMAGE: "example.com/security-guard/cmd/queue", AUDIENCES: "a, guard-service"}
GOOD = Setup("knative-serving", {"queueproxy.mount-podinfo": "Allowed"}, DEPLOYMENT, {}, False)


def judged(spec, **changes):
    return verdict(policy_set({"a": spec}).policies[0], GOOD._replace(**changes))


@pytest.mark.parametrize(
    ("spec", "changes", "status", "reason"),
    [
        (GUARD, {}, "True", "Configured"),
        ({"guard": {"enabled": False}}, {"features": {}}, "True", "NotNeeded"),
        (
            OTHER,
            {"features": {"_example": "queueproxy.mount-podinfo: allowed"}},
            "False",
            "PodInfoDisabled",
        ),
        (GUARD, {"deployment": DEPLOYMENT | {AUDIENCES: "guard"}}, "False", "TokenAudienceMissing"),
        (GUARD, {"guard_service": None}, "False", "GuardServiceMissing"),
        (OTHER, {"guard_service": None, "deployment": {IMAGE: "mine"}}, "True", "Configured"),
        (OTHER, {"deployment": {}}, "Unknown", "ImageUnknown"),
        (GUARD, {"features": Unreadable("forbidden")}, "Unknown", "CannotRead"),
        (
            GUARD,
            {"features": Unreadable("forbidden"), "guard_service": None},
            "False",
            "GuardServiceMissing",
        ),
        (
            GUARD,
            dict.fromkeys(["features", "deployment", "guard_service"]),
            "Unknown",
            "KnativeConfigNotFound",
        ),
        (
            {"guard": {"enabled": True, "url": "https://guard.example.com"}},
            {"guard_service": None},
            "Unknown",
            "GuardServiceElsewhere",
        ),
        (
            {"guard": {"enabled": True, "url": "https://guard-service.knative-serving.svc"}},
            {},
            "True",
            "Configured",
        ),
    ],
)
def test_the_verdict(spec, changes, status, reason):
    assert judged(spec, **changes)[:2] == (status, reason)


@pytest.mark.parametrize(
    "image",
    [
        "gcr.io/knative-releases/knative.dev/serving/cmd/queue@sha256:00",
        "mirror.example.com/knative.dev/serving/cmd/queue:v1.19.0",
        "ko://knative.dev/serving/cmd/queue",
        "mirror.example.com/knative-serving-queue:1",
    ],
)
def test_the_stock_image_is_known_in_a_mirror_too(image):
    assert judged(OTHER, deployment={IMAGE: image}).reason == "StockQueueProxy"


def test_the_message_gives_every_fix_for_both_kinds_of_install():
    message = judged(GUARD, features={}, deployment={IMAGE: "mine", AUDIENCES: "a"}).message
    assert (
        "queueproxy.mount-podinfo: allowed in ConfigMap knative-serving/config-features" in message
    )
    assert "spec.config.features of the KnativeServing" in message
    assert "queue-sidecar-token-audiences: a,guard-service" in message
