from tests.soak.run import soak

# Other end-to-end tests have the remaining faults, and `make soak` has all of them.
FAULTS = "kill_every_replica", "hang_every_replica", "damage_the_mutating_configuration"


def test_the_promises_hold_through_outages():
    result = soak(seed=1, seconds=0, faults=FAULTS)
    assert result.violations == []
    assert sorted(period.fault for period in result.timeline.periods) == sorted(FAULTS)
    for what in ("deploys", "Revisions"):
        assert result.stored[f"{what} that a replica reviewed"] > 20
        assert result.stored[f"{what} that no replica reviewed"] > 0
    assert result.outcomes["failed: bare_revision"] + result.outcomes["failed: create"] > 0
    assert result.outcomes["stored: bare_revision"] > 0
