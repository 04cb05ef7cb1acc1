"""The schedule's decisions, on a scripted clock and scripted candidates."""

import math
import random
from dataclasses import replace
from itertools import pairwise, takewhile

import pytest

from edgesel.searching.accuracy_goal import cut_to_the_limit
from edgesel.searching.front_filling import fill_front
from edgesel.searching.phase import Phase
from edgesel.searching.recovery import reach_of_a_cut, recoverable_drop, recovered
from edgesel.searching.schedule import follow_schedule
from edgesel.searching.settings import FOR_REWRITES, Settings, with_features
from edgesel.searching.steps import Cut
from tests.search.scripted import ORIGINAL_MS, Script, speedup

LADDER = tuple(step / 8 for step in range(20))


def best_possible(script, seconds):
    """The speed-up of one perfectly sized cut that gets all the time."""
    return script.bearable ** (seconds ** (script.decay / 2))


def any_script(seed):
    draw = random.Random(seed)
    return Script(
        bearable=math.exp(draw.uniform(0.02, 1.5)),
        decay=draw.uniform(0.05, 1),
        overhead=draw.uniform(0.1, 12),
        fastest=draw.choice([1.0, 3, 50, 1e4]),
        failing=frozenset(draw.sample(range(30), draw.choice([0, 3, 15]))),
        ladder=draw.choice([(0.0,), LADDER]),
        size_slope=draw.uniform(0.2, 30),
        workers=draw.choice([1, 1, 4]),
    )


@pytest.mark.parametrize("max_latency", [None, 2.0])
def test_any_search_ends_in_time_and_chooses_within_the_limit(max_latency):
    for seed in range(150):
        script, budget = any_script(seed), random.Random(seed).choice([5, 60, 600, 7200])
        log = script.follow(budget, max_latency=max_latency)
        assert script.now <= budget + 4 * script.overhead + 1, seed
        assert log.chosen.entry.val_drop <= 1 + 1e-6, seed


@pytest.mark.parametrize("bearable", [1.1, 1.3, 2.0, 4.0])
def test_the_descent_finds_the_limit_wherever_it_lies(bearable):
    script = Script(bearable)
    reached = speedup(script.follow(600).chosen)
    assert math.log(reached) > 0.65 * math.log(best_possible(script, 600))


def test_a_cut_that_was_deepened_too_far_gives_way_to_its_parent():
    class Cliff(Script):
        def _scored(self, outcome):
            scored = super()._scored(outcome)
            drop = scored.entry.val_drop + 40 * (outcome.saving > 0.5)
            return replace(scored, entry=scored.entry.having(val_drop=drop, cautious_drop=drop))

    log = Cliff(1.35, ladder=LADDER, size_slope=30).log()
    follow_schedule(log, 600, replace(FOR_REWRITES, aggressive=False))
    first, second, after, *_ = log.taken("cut", "train")
    assert second.action == "cut" and second.start.saving == first.outcomes[0].saving
    assert after.action == "train" and after.start.saving == second.start.saving


def test_a_deepened_cut_that_training_does_not_mend_gives_way_to_its_parent():
    class Plateau(Script):
        def _scored(self, outcome):
            scored = super()._scored(outcome)
            drop = max(scored.entry.val_drop, 1.8 * (outcome.saving > 0.5))
            return replace(scored, entry=scored.entry.having(val_drop=drop, cautious_drop=drop))

    log = Plateau(1.4, ladder=LADDER, size_slope=30).log()
    follow_schedule(log, 600, replace(FOR_REWRITES, aggressive=False))
    first, *later = log.taken("cut", "train")
    deepened, *rounds = takewhile(lambda line: line.start.pruned and not log.passes(line.start), later)
    assert rounds[0].start.saving == deepened.outcomes[0].saving
    assert rounds[-1].start.saving == first.outcomes[0].saving and log.passes(rounds[-1].outcomes[0])


def test_a_lucky_round_near_the_limit_promises_less_than_the_same_fall_from_far_above_it():
    def promised(saving):
        log = Script(decay=0.9).log()
        (child,) = log.cut(log.incumbent, Cut(saving, 4, [1]))
        log.train(child, 12, [1])
        return recoverable_drop(Phase(log, Settings(), deadline=600, budget=600), child, 100)

    assert promised(1.2) < 0.8 * promised(4)


@pytest.mark.parametrize(("saving", "precision"), [(0.1, "fp32"), (0.7, "int8")])
def test_the_float_original_is_resized_where_int8_gains_little_and_spends_the_limit(saving, precision):
    script = Script(1.001, ladder=LADDER, size_slope=1.5)
    log = script.log()
    log.precisions.append("int8")
    (original,) = log.recorded
    entry = original.entry.having(id="original-int8", precision="int8", val_drop=0.99, cautious_drop=0.99)
    log.recorded.append(replace(original, entry=entry, saving=saving))
    cut_to_the_limit(Phase(log, Settings(aggressive=False), deadline=100, budget=600))
    assert log.incumbent.entry.precision == precision and log.incumbent.saving >= 0.5


def test_spare_accuracy_is_spent_on_a_smaller_input_even_in_the_fronts_time():
    log = Script(ladder=LADDER, size_slope=2).log()
    (child,) = log.cut(log.incumbent, Cut(0.3, 480, [1]))
    log.record(child)
    goal = Phase(log, Settings(), deadline=530, budget=530, before_front=True)
    assert goal.left < 0
    cut_to_the_limit(goal)
    assert log.incumbent.pruned and log.incumbent.shrinkage > 0.3


def test_a_longer_budget_gives_a_faster_model():
    reached = [speedup(Script(1.3).follow(budget).chosen) for budget in (100, 600, 3600)]
    assert reached == sorted(set(reached))


def test_a_cut_counts_on_long_training_only_once_some_has_been_seen():
    log = Script(1.3).log()
    phase = Phase(log, Settings(), deadline=36_000, budget=36_000)
    (child,) = log.cut(log.incumbent, Cut(1.0, 30, [1]))
    assert reach_of_a_cut(phase, child, 10_000) == recoverable_drop(phase, child, 200)
    log.train(child, 970, [1])
    assert reach_of_a_cut(phase, child, 10_000) == recoverable_drop(phase, child, 2000)


def test_a_long_recovery_ends_once_its_own_curve_shows_that_it_cannot_pass():
    log = Script(1.5, decay=0.2).log()
    (child,) = log.cut(log.incumbent, Cut(1.0, 9, [1]))
    child = recovered(Phase(log, with_features(Settings()), deadline=3600, budget=3600), child, 1)
    assert not log.passes(child) and 200 < child.trained < 600


def test_the_front_is_kept_no_more_of_a_long_budget_than_it_can_use():
    log = (script := Script(1.3)).log()
    cut_to_the_limit(goal := Phase(log, Settings(), deadline=7200, budget=7200, before_front=True))
    kept, began = 7200 - script.now - goal.left, script.now
    fill_front(replace(goal, before_front=False))
    assert kept < 1.5 * (script.now - began) and speedup(log.front[-1]) >= 4 * speedup(log.chosen)


@pytest.mark.parametrize("bearable", [1.1, 1.3, 2.0])
def test_the_front_is_full_and_reaches_well_past_the_chosen_model(bearable):
    log = Script(bearable).follow(600)
    speeds = list(map(speedup, log.front))
    past = [each for each in speeds if each >= speedup(log.chosen)]
    assert len(speeds) >= 8 and past[-1] >= 4 * past[0]
    assert max(faster / slower for slower, faster in pairwise(past)) <= 1.8


def test_the_front_goes_on_past_models_that_are_too_near_the_limit_to_trust():
    log = Script(1.5, luck=0.9).log()
    fill_front(Phase(log, Settings(), deadline=100, budget=600))
    assert len(log.front) < len(log.recorded) and speedup(log.front[-1]) >= 4 * speedup(log.chosen)


@pytest.mark.parametrize("name", ["p1", "p2", "p3"])
def test_the_front_goes_on_past_a_cut_that_was_timed_slower_than_its_parent(name):
    log = Script(1.1, slowed=frozenset([name])).log()
    fill_front(Phase(log, Settings(), deadline=100, budget=600))
    assert speedup(log.front[-1]) >= 4 * speedup(log.chosen)


def test_the_front_gets_more_time_where_candidates_are_slow_to_build():
    log = Script(1.2, overhead=18).follow(600)
    assert speedup(log.front[-1]) >= 4 * speedup(log.chosen)


def test_the_front_gets_its_least_share_until_a_cut_has_passed():
    log = (script := Script(2.0, overhead=50)).log()
    goal = Phase(log, Settings(), deadline=600, budget=600, before_front=True)
    assert goal.left == pytest.approx(0.83 * 600)
    log.record(*log.cut(log.incumbent, Cut(0.2, 5, [1])))
    assert script.now + goal.left == pytest.approx(0.7 * 600)


def test_a_gap_before_the_chosen_model_is_filled_by_another_size_without_training():
    log = Script(ladder=LADDER, size_slope=0.3).log()
    log.record(*log.resize(log.incumbent, 1.0))
    fill_front(Phase(log, Settings(), deadline=10, budget=600))
    assert list(map(speedup, log.front)) == pytest.approx([1, math.exp(0.5), math.e])


def test_most_of_the_time_goes_to_the_goal():
    script = Script(1.3)
    log = script.follow(600)
    past_the_limit = [when for when, parent, _ in script.cuts if not log.passes(parent)]
    assert min(past_the_limit) > 0.75 * 600


def test_an_easy_task_goes_on_from_its_aggressive_cut():
    script = Script(bearable=12.0)
    log = script.follow(120)
    assert [cut.aggressive for _, _, cut in script.cuts[:2]] == [True, False]
    assert log.chosen.retrained and speedup(log.chosen) > 20


@pytest.mark.parametrize(("decay", "adopted"), [(1.3, True), (0.3, False)])
def test_an_aggressive_cut_just_out_of_reach_is_judged_by_how_fast_it_mends(decay, adopted):
    log = Script(20 ** (1 / math.sqrt(19 * 5**decay)), decay).follow(600)
    cut, look, *_ = log.lines
    assert log.drop(cut.outcomes[0]) == pytest.approx(19) and look.outcomes[0].trained == 15
    assert (log.chosen.retrained and speedup(log.chosen) >= 20) == adopted


def test_a_hard_task_gets_one_aggressive_cut_and_no_useless_model():
    script = Script(bearable=1.1)
    log = script.follow(600)
    assert sum(cut.aggressive for _, _, cut in script.cuts) == 1
    assert not any(outcome.retrained for outcome in log.recorded)


def test_a_smaller_input_that_costs_little_is_taken_without_training():
    log = Script(bearable=1.01, ladder=LADDER, size_slope=1.0).follow(600)
    assert log.lines[0].action == "resize" and log.chosen.shrinkage >= 7 / 8


@pytest.mark.parametrize("failing", range(8))
def test_one_failed_candidate_costs_little(failing):
    whole, hurt = (Script(1.3, failing=frozenset(each)).follow(600).chosen for each in ((), [failing]))
    assert speedup(hurt) > 0.85 * speedup(whole)


def test_a_search_whose_candidates_all_fail_stops_early_with_the_original():
    script = Script(failing=frozenset(range(10**4)))
    assert script.follow(600).chosen.entry.id == "original" and script.now < 400


@pytest.mark.parametrize("times", [1.5, 6, 40])
def test_a_limit_on_latency_is_met_closely_and_gets_the_training(times):
    log = Script(1.2).follow(600, math.inf, ORIGINAL_MS / times)
    assert times <= speedup(log.chosen) <= 1.1 * times
    assert log.chosen.trained > 150


@pytest.mark.parametrize("ladder", [(0.0,), LADDER])
def test_a_trained_model_is_in_time_even_if_the_last_timing_is_slower(ladder):
    log = Script(1.2, ladder=ladder).follow(600, math.inf, ORIGINAL_MS / 2)
    spare = min((each for each in log.recorded if speedup(each) >= 2 * 1.08), key=log.drop)
    assert speedup(spare) < 2 * 1.25


def test_a_failed_first_cut_does_not_end_the_way_to_a_time():
    log = Script(1.2, failing=frozenset(range(3))).follow(600, math.inf, ORIGINAL_MS / 6)
    assert 6 <= speedup(log.chosen) <= 6.6 and log.chosen.trained > 150


def test_an_int8_original_that_is_in_time_but_inaccurate_is_not_the_start():
    log = (script := Script()).log(math.inf, 9.0)
    (fp32,), log.precisions = log.recorded, ["fp32", "int8"]
    figures = {"id": "original-int8", "precision": "int8", "latency_ms": 8.0, "val_drop": 2.0}
    log.recorded.append(replace(fp32, entry=fp32.entry.having(**figures)))
    follow_schedule(log, 600, Settings())
    assert script.cuts[0][1] is fp32 and log.chosen.entry.val_drop < 1


def test_aiming_at_a_time_beats_the_default_front_there():
    aimed, default = Script(1.2).follow(600, math.inf, ORIGINAL_MS / 6), Script(1.2).follow(600)
    offered = min(each.entry.val_drop for each in default.front if speedup(each) >= 6)
    assert aimed.chosen.entry.val_drop < offered


def test_an_original_that_is_fast_enough_is_chosen():
    assert Script().follow(600, math.inf, 2 * ORIGINAL_MS).chosen.entry.id == "original"


def test_a_time_that_cannot_be_met_ends_with_the_nearest():
    log = Script(fastest=5).follow(600, math.inf, ORIGINAL_MS / 10)
    assert speedup(log.chosen) == pytest.approx(5) and not log.limits.fast_enough(log.chosen.entry)


@pytest.mark.parametrize(("deadline", "tried"), [(25, False), (100, True)])
def test_the_first_cut_is_not_begun_without_time_to_plan_it(deadline, tried):
    log = Script(1.001).log()
    log.first_overhead = 10
    fill_front(Phase(log, Settings(), deadline, budget=120))
    assert bool(log.taken("cut")) == tried
