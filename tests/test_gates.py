"""Rules, verdicts, and their outputs."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn import metrics as sk

from benchmarks import simulations
from testnet import Evaluation, Rule, TestnetError, TestnetWarning, compare, gate
from testnet.gates.config import read_rules
from testnet.metrics import RecallMetric

from_scores = Evaluation.from_scores


def with_mistakes(wrong, count=100, **options):
    labels = np.arange(count) % 2
    return from_scores(np.where(np.isin(np.arange(count), wrong), 1 - labels, labels) * 0.8 + 0.1, labels, **options)


def statuses(result):
    return dict(zip(result.table["slice"], result.table["status"], strict=True))


def test_39_a_drop_fails_and_shows_both_values_and_what_broke():
    ids = [f"row{at}" for at in range(100)]
    result = gate(with_mistakes(range(40), ids=ids), Rule("accuracy", max_drop=1), with_mistakes(range(10), ids=ids))
    assert not result.passed and not result
    assert result.table[["value", "baseline", "difference"]].to_numpy().tolist() == [[60, 90, -30]]
    with pytest.raises(AssertionError) as failure:
        result.raise_if_failed()
    text = str(failure.value)
    assert text.startswith("Failed: accuracy drops by at most 1\n  accuracy is 60, baseline 90, change -30")
    assert "broke: 30" in text and all(10 <= int(each) < 40 for each in re.findall(r"row(\d+)", text)) and "row" in text
    for output in (str(result), result.to_markdown(), result.to_junit()):
        assert "60" in output and "90" in output and "row1" in output


@pytest.mark.parametrize("limit", [{"at_least": 0}, {"at_most": 1}, {"max_drop": 0.5, "only_if_significant": 0.95}])
def test_21_an_undefined_metric_fails(limit):
    positives = from_scores([0.9, 0.8, 0.3], [1, 1, 1])
    with pytest.warns(TestnetWarning, match="no class has both"):
        result = gate(positives, [Rule("auc", **limit), Rule("accuracy", at_least=50)], positives)
    assert result.table["status"].tolist() == ["failed", "passed"]
    assert json.loads(result.to_json(), parse_constant=pytest.fail)["checks"][0]["value"] is None


@pytest.mark.parametrize(
    ("limit", "passed"),
    [
        ({"at_least": 89.6}, True),
        ({"at_least": 89.600001}, False),
        ({"at_most": 89.6}, True),
        ({"at_most": 89.5}, False),
        ({"max_drop": 0.5}, True),
        ({"max_drop": 0.499999}, False),
        ({"at_least": 80, "max_drop": 0}, False),
    ],
)
def test_a_limit_itself_passes(limit, passed):
    result = gate(with_mistakes(range(104), 1000), Rule("accuracy", **limit), with_mistakes(range(99), 1000))
    assert result.passed is passed


def test_a_narrow_miss_shows_enough_digits():
    assert "89.996 " in str(gate(with_mistakes(range(2501), 25000), Rule("accuracy", at_least=90)))


def test_a_drop_is_in_the_worse_direction():
    targets = np.arange(50) + 0.5
    good, bad = (from_scores(targets + error, targets) for error in (1, 3))
    assert gate(good, [Rule("rmse", max_drop=0), Rule("rsquared", max_drop=0), Rule("mae", max_drop=-2)], bad)
    rules = [
        Rule("rmse", max_drop=1.9),
        Rule("rmse", max_drop=2),
        Rule("rsquared", max_drop=0),
        Rule("mae", max_drop=-1),
    ]
    assert gate(bad, rules, good).table["passed"].tolist() == [False, True, False, False]


def test_slices_and_small_groups():
    sites = ["big"] * 60 + ["bad"] * 30 + ["tiny"] * 4 + [None] * 6
    evaluation = with_mistakes([*range(60, 75), 90, 91, 92], metadata={"site": sites})
    result = gate(evaluation, Rule("accuracy", at_least=80, by="site", min_count=6))
    assert list(statuses(result).values()) == ["failed", "passed", "skipped", "passed"]
    assert re.search(r"skipped .* site = tiny", str(result)) and "site = (missing)" in str(result)
    assert gate(evaluation, Rule("accuracy", at_least=80, by="site", min_count=31))
    assert not gate(evaluation, Rule("accuracy", at_least=0, by="site", min_count=61))
    assert not gate(evaluation, Rule("accuracy", at_least=0, min_count=101))
    assert gate(evaluation, Rule("auc", at_least=0, by=np.arange(100) < 1, min_count=2))


def test_a_class_that_collapses_into_another_fails_a_rule_on_its_recall():
    labels = np.arange(1000) // 100
    old, new = labels.copy(), labels.copy()
    old[:9], new[:40] = range(1, 10), 1
    new, old = (from_scores(each, labels, task="multiclass") for each in (new, old))
    table = gate(new, Rule("recall", max_drop=0.1, by="target"), old).table
    assert table.query("not passed")[["slice", "value", "baseline"]].to_numpy().tolist() == [[0, 0.6, 0.91]]


def test_a_baseline_in_another_order_pairs_by_ids():
    rng = np.random.default_rng(0)
    labels, site, order = rng.integers(2, size=300), rng.choice(["a", "b"], 300), rng.permutation(300)
    old, new = labels + rng.normal(size=(2, 300)) - 0.5

    def mean_score(y, t):
        return y.mean()

    mean_score.maximize = True
    baseline = from_scores(old[order], labels[order], ids=order, metadata={"site": site[order]})
    rules = [Rule(metric, max_drop=0, by="site") for metric in ("auc", mean_score)]
    table = gate(from_scores(new, labels, ids=range(300)), rules, baseline).table
    for column, scores in (("value", new), ("baseline", old)):
        expected = [sk.roc_auc_score(labels[site == each], scores[site == each]) for each in "ab"]
        np.testing.assert_allclose(table[column], expected + [scores[site == each].mean() for each in "ab"])


def test_a_drop_within_the_noise_is_inconclusive():
    old, rule = with_mistakes(range(20), 200), Rule("accuracy", max_drop=0, only_if_significant=0.95)
    near, far = with_mistakes(range(10, 33), 200), with_mistakes(range(50), 200)
    result = gate(near, rule, old)
    assert result.passed and statuses(result) == {None: "inconclusive"}
    bounds = compare(near, old, "accuracy").table[["low", "high"]].to_numpy()
    assert (result.table[["low", "high"]].to_numpy() == bounds).all()
    assert not gate(far, rule, old)
    assert gate(far, Rule("accuracy", max_drop=14, only_if_significant=0.95), old)
    assert not gate(with_mistakes(range(50), 200, groups=[0] * 200), rule, old)


def test_significance_keeps_its_level_and_its_power():
    assert simulations.gate_failures(300, 5000, drop=0) <= 0.05
    assert simulations.gate_failures(100, 5000, drop=0, slices=20) <= 0.05
    assert simulations.gate_failures(100, 5000, drop=0.05) >= 0.95


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: gate(e, []), "at least one rule"),
        (lambda e: gate(e, ["accuracy"]), "a Rule or a list"),
        (lambda e: gate(e, Rule("accuracy", max_drop=1)), "baseline: expected an evaluation"),
        (lambda e: gate(e, Rule("accuracy", at_least=1), with_mistakes([], 99)), "not of the same data"),
        (lambda e: gate(e, Rule("accuracy", at_least=1, by="site")), "a column of the observations"),
        (lambda e: gate(e, Rule(["accuracy", "auc"], at_least=1)), "one metric for each rule"),
        (lambda e: gate(e, Rule(lambda y, t: 0, max_drop=1), e), "which direction is worse"),
        (lambda e: Rule("acuracy", at_least=1), "Did you mean 'accuracy'"),
        (lambda e: Rule("accuracy", at_lest=1), "Did you mean 'at_least'"),
        (lambda e: Rule("accuracy"), "no limit"),
        (lambda e: Rule("accuracy", at_least=float("nan")), "a finite number"),
        (lambda e: Rule("accuracy", at_least=2, at_most=1), "no more than at_most"),
        (lambda e: Rule("accuracy", at_least=2, only_if_significant=0.95), "applies to max_drop"),
        (lambda e: Rule("accuracy", max_drop=2, only_if_significant=0.05), "a confidence level"),
    ],
)
def test_bad_rules(call, message):
    with pytest.raises(TestnetError, match=message):
        call(with_mistakes([]))


def test_a_fraction_as_a_floor_of_accuracy_is_pointed_out():
    with pytest.warns(TestnetWarning, match="in percent"):
        gate(with_mistakes([]), Rule("accuracy", at_least=0.9))


NAMES_WITH_MARKUP = ["<script>x</script>", "a|b", "*c* _d_ `e`", "[f](http://g.example)", "$h$ &amp;", "@i|`j", "猫\\|"]


def test_names_stay_text():
    names = [*NAMES_WITH_MARKUP, "k\x00\x1b[2J\nl"]
    evaluation = with_mistakes(range(80), 80, metadata={"<site>": names * 10})
    result = gate(evaluation, Rule("accuracy", at_least=90, by="<site>"))
    cases = [each.get("name") for each in ElementTree.fromstring(result.to_junit().encode()).iter("testcase")]
    inline = [each.children for each in MarkdownIt("commonmark").enable("table").parse(result.to_markdown())]
    assert {part.type for parts in inline for part in parts or ()} <= {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    cells = ["".join(part.content for part in parts) for parts in inline if parts]
    for name in NAMES_WITH_MARKUP:
        assert f"accuracy at least 90 for each <site> [<site> = {name}]" in cases and f"<site> = {name}" in cells
    assert "\x1b" not in str(result)


def test_junit_counts(tmp_path):
    evaluation = with_mistakes(range(30), metadata={"site": ["a"] * 50 + ["b"] * 49 + ["c"]})
    rules = [
        Rule("accuracy", at_least=50, by="site", min_count=2),
        *[Rule(RecallMetric(class_name=0), at_least=0.5)] * 2,
    ]
    gate(evaluation, rules).to_junit(tmp_path / "out/gate.xml")
    root = ElementTree.parse(tmp_path / "out/gate.xml").getroot()
    counts = [[int(suite.get(key)) for key in ("tests", "failures", "skipped")] for suite in root]
    assert counts == [[3, 1, 1], [1, 0, 0], [1, 0, 0]] and root.get("failures") == "1"
    assert len({each.get("name") for each in root.iter("testcase")}) == 5
    assert root.find(".//failure").get("message") == "site = a: accuracy is 40, on 50 observations"


def test_markdown_of_many_slices_fits_a_comment():
    evaluation = with_mistakes(range(4000), 5000, metadata={"user": pd.Series(range(5000)).map("user {:030}".format)})
    text = gate(evaluation, Rule("accuracy", at_least=50, by="user")).to_markdown()
    assert len(text) < 65536 and "4,000 failed, 1,000 passed" in text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("gates.toml", '\ufeff[[rule]]\r\nmetric = "Recall"\r\nat-least = 0.5\r\nby = "site"\r\n'),
        (
            "pyproject.toml",
            '[project]\nname = "x"\n[[tool.testnet.rule]]\nmetric = "Recall"\nat_least = 0.5\nby = "site"',
        ),
    ],
)
def test_rules_from_toml(tmp_path, name, text):
    (tmp_path / name).write_text(text, newline="")
    assert repr(read_rules(tmp_path / name)) == "[Rule('Recall', at_least=0.5, by='site')]"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[rule]]\nmetric = "mae"\nat_most = 1\n[[rule]]\nmetric = "mae"\nmax_dorp = 1', "rule 2: .*'max_drop'"),
        ('[[rule]]\nmetric = "mae"\nat_most = 1\n[[rules]]\nmetric = "mse"\nat_most = 1', "Did you mean 'rule'"),
        ('[[tool.testnet.rules]]\nmetric = "mae"\nat_most = 1', "Did you mean 'rule'"),
        ('[[rule]]\nmetric = "mae"\nat_most = "1"', "at_most: expected a finite number"),
        ("[[rule]]\nat_most = 1", "metric: expected a name"),
        ('[[rule]]\nmetric = "fscore"\nat_least = 1\noptions = { bta = 2 }', "'beta'"),
        ("[[rule]]\nmetric = mae", "not valid TOML.*line 2"),
        ("# nothing", r"expected \[\[rule"),
    ],
)
def test_bad_toml(tmp_path, text, message):
    (tmp_path / "gates.toml").write_text(text)
    with pytest.raises(TestnetError, match=f"gates.toml.*{message}"):
        read_rules(tmp_path / "gates.toml")


def test_a_few_wild_errors_do_not_hide_in_their_own_noise():
    rng = np.random.default_rng(0)
    targets = rng.normal(size=500)
    old = targets + rng.normal(size=500)
    new = from_scores(np.where(np.arange(500) < 2, 1e6, old), targets)
    rules = [Rule(name, max_drop=0.1, only_if_significant=0.95) for name in ("rmse", "mae", "rsquared", "max-error")]
    assert not gate(new, rules, from_scores(old, targets)).table["passed"].any()


def test_a_slice_with_nothing_to_score_is_listed():
    evaluation = with_mistakes([], 4, metadata={"site": list("aabb")}, weights=[1, 1, 0, 0])
    assert statuses(gate(evaluation, Rule("accuracy", at_least=90, by="site"))) == {"a": "passed", "b": "skipped"}


def test_a_drop_that_can_never_fail_is_pointed_out():
    with pytest.warns(TestnetWarning, match="can never fail"):
        gate(with_mistakes([]), Rule("fscore", max_drop=1), with_mistakes([]))
