"""The promise, kept against drawn lists. To see all that happens: scripts/campaign --kind list --trials SEED"""

import pytest

from tests.campaign.sabotage import SABOTAGES
from tests.campaign.trial import run_trial


@pytest.mark.parametrize("seed", [26, 57, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (17, 32, 34))])
async def test_a_drawn_list_is_read_whole_and_then_left_in_silence(tmp_path, seed):
    trial = await run_trial(f"sqlite:///{tmp_path}/refetch.db", seed, kind="list")
    assert not trial.checker.violations, trial.checker.examples
    assert trial.checker.counts["lists: covered by name"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sabotage", "seeds", "expected"),
    [
        ("trust_listings", [17, 59, 32], "early_freshness"),
        ("hasty_deletes", [32, 17], "false_delete"),
        ("unmarked_deletes", [34], "missed_delete"),
        ("loose_etags", [58, 53], "false_delete"),
    ],
)
async def test_a_sabotaged_list_feed_is_caught(tmp_path, monkeypatch, sabotage, seeds, expected):
    """The writes between requests depend on the requests, so a change to the relay can need a later seed."""
    SABOTAGES[sabotage](monkeypatch.setattr)
    for seed in seeds:
        trial = await run_trial(f"sqlite:///{tmp_path}/{seed}.db", seed, kind="list")
        if expected in trial.checker.violations:
            break
    assert expected in trial.checker.violations
