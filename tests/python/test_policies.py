"""Cache policies and admission rules that are written in Python."""

import collections
import functools
import pathlib
import re
import signal
import traceback

import numpy as np
import pytest

import embsim

ROOT = pathlib.Path(__file__).parents[2]


class Fifo:
    def __init__(self, rows):
        self.order = collections.OrderedDict()

    def hit(self, key):
        return key in self.order

    def evict(self):
        return self.order.popitem(last=False)[0]

    def insert(self, key):
        self.order[key] = None


class Lru(Fifo):
    def hit(self, key):
        if key in self.order:
            self.order.move_to_end(key)
        return key in self.order


class Sieve:
    def __init__(self, rows):
        self.order, self.visited, self.hand = [], {}, 0

    def hit(self, key):
        if key in self.visited:
            self.visited[key] = True
        return key in self.visited

    def evict(self):
        while self.visited[self.order[self.hand]]:
            self.visited[self.order[self.hand]] = False
            self.hand = (self.hand + 1) % len(self.order)
        key = self.order.pop(self.hand)
        self.hand = self.hand if self.hand < len(self.order) else 0
        del self.visited[key]
        return key

    def insert(self, key):
        self.order.append(key)
        self.visited[key] = False


@pytest.fixture
def skewed(tmp_path):
    path = tmp_path / "skewed.h5"
    embsim.generate_trace(path, tables=2, rows=2000, pooling=3, batch_size=40, batches=40, zipf=0.9)
    return path


def without_name(result):
    return {key: value for key, value in result.items() if key != "policy"}


@pytest.mark.parametrize("turn", ["lookup", "batch"])
@pytest.mark.parametrize("own", [Fifo, Lru, Sieve])
def test_a_class_gives_the_counts_of_the_built_in_policy(skewed, own, turn):
    policies = [own, own.__name__.lower()]
    result = embsim.replay(
        skewed, policy=policies, cache_rows=150, turn=turn, ranks=2, explain=True, threads=2
    )
    mine, built_in = result["results"]
    assert (mine["policy"], mine["rows_written_back"] > 0) == (own.__name__, True)
    assert without_name(mine) == without_name(built_in)
    assert own.__name__ in str(result)


def test_a_class_serves_a_pipeline_and_a_plot(skewed):
    steps = [
        embsim.pipeline(skewed, policy=policy, schedule="base", steps=4)["results"][0]["step_us"]
        for policy in (Fifo, "fifo", "fbgemm-lru")
    ]
    assert steps[0] == steps[1] != steps[2]
    ax = embsim.replay(skewed, policy=["fbgemm-lru", Sieve], cache_rows=[64, 256]).plot()
    assert any("Sieve" in text.get_text() for text in ax.get_legend().get_texts())


def test_plan_says_that_it_takes_no_class(skewed):
    with pytest.raises(embsim.Error, match="policy: Fifo is a class, and plan takes none"):
        embsim.plan(skewed, policy=Fifo)


def write_study(trace, command, grid):
    text = f'version = 1\ncommand = "{command}"\n[options]\ntrace = "{trace}"\n[grid]\n{grid}'
    pathlib.Path("study.toml").write_text(text)
    return "study.toml"


@pytest.mark.parametrize(
    ("command", "figure", "more"),
    [("replay", "misses", ""), ("pipeline", "step_us", "steps = [4]")],
)
def test_a_sweep_takes_classes(skewed, command, figure, more):
    class Everyone:
        def __init__(self, rows): ...

        def record(self, key): ...

    grid = (
        f'policy = ["Fifo", "fifo", "lru"]\nadmission = ["none", "Everyone"]\nranks = [2]\n{more}'
    )
    result = embsim.sweep(write_study(skewed, command, grid), plugins=[Fifo, Everyone], threads=2)
    figures = result.frame().groupby("option.policy")[figure].apply(list)
    assert figures["Fifo"] == figures["fifo"] != figures["lru"]


def test_a_sweep_goes_on_past_a_class_that_raises(skewed):
    class Faulty(Fifo):
        def evict(self):
            return {}["queue"]

    study = write_study(skewed, "replay", 'policy = ["bad", "good"]\ncache_rows = [9]')
    with pytest.warns(embsim.Caution, match="in evict"):
        bad, good = embsim.sweep(study, plugins={"bad": Faulty, "good": Fifo})["rows"]
    assert "batch 0: raised KeyError('queue')" in bad["error"]
    assert (good["policy"], good["error"]) == ("good", "")
    with pytest.raises(embsim.Error, match=r'"bad" is not'):
        embsim.sweep(study, plugins={"good": Fifo})
    with pytest.raises(embsim.Error, match="plugins: 'lru' is not a class"):
        embsim.sweep(study, plugins="lru")


def test_a_rule_or_a_policy_may_refuse_a_row(skewed):
    class Counts:
        def __init__(self, rows, least):
            self.least, self.counts = least, collections.Counter()

        def record(self, key):
            self.counts[key] += 1

        def admit(self, key):
            return self.counts[key] >= self.least

    class Shut(Fifo):
        def admit(self, key):
            return np.False_

    rules = [functools.partial(Counts, least=3), "count"]
    result = embsim.replay(skewed, policy="lru", admission=rules, admit_count=3, cache_rows=99)
    mine, built_in = result["results"]
    assert mine["policy"] == "lru+Counts(least=3)"
    assert without_name(mine) == without_name(built_in)
    assert embsim.replay(skewed, policy=Shut)["results"][0]["hit_rate"] == 0


def test_a_class_may_take_whole_batches(skewed):
    class FirstComers:
        def __init__(self, rows):
            self.room = rows

        def update(self, keys, hits):
            missed = np.unique(keys[~hits])
            refused = missed[self.room :]
            self.room -= len(missed) - len(refused)
            return refused

    result = embsim.replay(skewed, policy=[FirstComers, "lru"], cache_rows=99, explain=True)
    mine, lru = result["results"]
    assert (mine["rows_fetched"], mine["rows_written_back"], lru["by_batch"]) == (99, 0, True)
    assert 0 < mine["uncached_lookups"] < mine["misses"] < mine["lookups"]


def test_an_exception_keeps_its_traceback(skewed):
    class Faulty(Fifo):
        def evict(self):
            return {}["queue"]

    with pytest.raises(KeyError) as caught:
        embsim.replay(skewed, policy=Faulty, cache_rows=9)
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "evict"
    assert caught.value.__notes__ == ['in policy "Faulty", batch 0']


def test_ctrl_c_ends_a_replay(skewed):
    class Endless(Fifo):
        def evict(self):
            while True:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        embsim.replay(skewed, policy=Endless, cache_rows=9)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (type("P", (Fifo,), {"evict": lambda _: None}), r'"P", batch 0: evict\(\) gave None'),
        (type("P", (Fifo,), {"evict": lambda _: -3}), "gave -3, which is not in the cache"),
        (type("P", (Fifo,), {"admit": lambda _, key: None}), r"gave None, and not true or false"),
        (type("P", (), {"hit": None}), "P has no method evict"),
        (Fifo(9), "pass the class itself"),
        ([Fifo, type("Fifo", (Lru,), {})], "two classes are called Fifo"),
    ],
)
def test_a_broken_promise_is_an_error(skewed, policy, message):
    with pytest.raises(embsim.Error, match=message):
        embsim.replay(skewed, policy=policy, cache_rows=9)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/how-to/policies.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})


def test_a_policy_of_yours_manages_dram_as_the_built_in_one_does(skewed):
    own, built_in = (
        embsim.replay(skewed, policy="kv", cache_rows=64, dram_rows=300, dram_policy=policy)
        for policy in (Sieve, "sieve")
    )
    assert own["results"][0]["tiers"] == built_in["results"][0]["tiers"]
    assert own["results"][0]["tiers"][2]["hits"] > 0


def test_a_score_of_yours_evicts_in_zch_and_in_the_module(skewed):
    def lost(rule):
        result = embsim.zch(skewed, module="kv", slots=200, kv_eviction=rule)
        return result["results"][0]["lost_lookups"]

    assert lost(lambda keys, last_seen, counts, now: last_seen - now) == lost("oldest")
    assert lost(lambda keys, last_seen, counts, now: -counts) > lost("oldest")
    with pytest.raises(ZeroDivisionError):
        lost(lambda keys, last_seen, counts, now: 1 / 0)
    with pytest.raises(embsim.Error, match="not a flat array of numbers"):
        lost(lambda keys, last_seen, counts, now: None)

    eviction = {"rule": lambda keys, last_seen, counts, now: keys, "max_rows": 2}
    module = embsim.KeyValueEmbedding([{"name": "t", "dim": 1}], eviction=eviction)
    module.backward(module.forward(embsim.Batch([5, 9, 7], [0, 3])))
    assert module.table("t")["ids"].tolist() == [7, 9]
