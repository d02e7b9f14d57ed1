import hashlib
import re
import shlex
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from tightfit import AutoRegressor
from tightfit.auto.candidates import CANDIDATES, Candidate
from tightfit.auto.report.errors import calibration, confusion


class Page(HTMLParser):
    """A report's tags, its text, the cells of its tables by id, and its commands."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.tables, self.commands, self._open = [], "", {}, [], None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "table":
            self._table = self.tables[dict(attributes).get("id")] = []
        elif tag == "tr":
            self._table.append([])
        elif tag in ("td", "th", "pre"):
            self._open = self.commands if tag == "pre" else self._table[-1]
            self._open.append("")

    def handle_endtag(self, tag):
        if tag in ("td", "th", "pre"):
            self._open = None

    def handle_data(self, data):
        self.text += data
        if self._open:
            self._open[-1] += data


@pytest.fixture
def report(cli, tmp_path):
    def report(*arguments):
        outcome = cli("fit", *arguments, "--report", tmp_path / "report.html")
        assert outcome.code == 0, outcome.err
        return Page(tmp_path / "report.html"), outcome.out

    return report


def test_the_page_agrees_with_the_terminal_and_needs_no_other_file(report, penguins):
    page, printed = report(penguins, "--target", "species", "--model", "LogisticRegression")
    assert re.search("Certified: .*", printed)[0] in page.text
    assert hashlib.sha256(penguins.read_bytes()).hexdigest() in page.text
    counts = np.array([row[1:-1] for row in page.tables["confusion"][1:]], dtype=int)
    rows, accuracy = re.search(r"On (\d+) rows .* accuracy ([\d.]+) \(", printed).groups()
    assert (counts.sum(), f"{counts.trace() / counts.sum():.3f}") == (int(rows), accuracy)
    addresses = [found[key] for _, found in page.tags for key in ("src", "href") if key in found]
    assert [address[:11] for address in addresses] == ["data:image/"]


def test_its_commands_repeat_the_run_and_recheck_the_model(report, cli, penguins, tmp_path):
    options = ["--drop", "year", "--drop", "sex", "--time-order", "--seed", 3, "--separator", ","]
    page, printed = report(penguins, "--target", "body_mass_g", *options, "--out", tmp_path / "a b")
    repeat, recheck = (shlex.split(command)[1:] for command in page.commands)
    assert cli(*repeat).out == printed
    assert cli(*recheck).code == 0


@pytest.mark.parametrize("n_rows", [12, 200])
def test_the_column_that_decides_comes_first(report, write, n_rows):
    noise, signal = np.random.default_rng(0).normal(size=(2, n_rows))
    table = write("noise,signal,y", zip(noise, signal, 3 * signal + 0.1 * noise, strict=True))
    page, _ = report(table, "--target", "y")
    assert [row[0] for row in page.tables["sizes"][1:]] == ["signal", "noise"]
    assert "signal raises it" in page.text


def test_a_users_words_stay_words(report, write):
    names = ["<script>alert(1)</script>", "{{ 7 * 7 }} 体重", "a\u202eb"]
    x = np.random.default_rng(0).normal(size=(60, 2))
    rows = [(a, b, "<img src=x>" if a + b > 0 else "$\\frac$") for a, b in x]
    page, _ = report(write(",".join(names), rows), "--target", names[2], "--metric", "roc_auc")
    assert "script" not in {tag for tag, _ in page.tags}
    assert [row[0] for row in page.tables["columns"][1:]] == names[:2]
    assert page.tables["confusion"][0][1:3] == ["$\\frac$", "<img src=x>"]
    assert "\u202e" not in page.text


@pytest.mark.parametrize("name", ["table.csv", "model", "absent/report.html"])
def test_a_report_that_would_harm_a_file_or_fail_is_refused_first(cli, write, tmp_path, name):
    table = write("x,y", [(i, i % 3) for i in range(9)])
    before = table.read_bytes()
    paths = ["--out", tmp_path / "model", "--report", tmp_path / name]
    outcome = cli("fit", table, "--target", "y", *paths)
    assert (outcome.code, outcome.out, table.read_bytes()) == (2, "", before)
    assert "--report" in outcome.err


def test_calibration_is_scikit_learns():
    random = np.random.default_rng(0)
    stated = random.uniform(0.3, 1, 500)
    happened = random.uniform(size=500) < stated**2
    mean, observed, _ = calibration(stated, happened)
    expected = calibration_curve(happened, stated, n_bins=10)
    np.testing.assert_allclose([observed, mean], expected)


def test_rare_classes_share_a_row_and_no_row_is_lost():
    truth = np.repeat(np.arange(20), np.arange(40, 20, -1))
    given = np.random.default_rng(0).permutation(truth)
    table = confusion(truth, given, list("abcdefghijklmnopqrst"))
    assert table.labels[-2:] == ["n", "(6 others, as one)"]
    assert table.counts == confusion_matrix(truth.clip(max=14), given.clip(max=14)).tolist()


def test_one_rare_class_taken_for_another_is_not_found():
    truth = np.repeat(np.arange(20), np.arange(40, 20, -1))
    table = confusion(truth, np.minimum(truth, 14), list("abcdefghijklmnopqrst"))
    assert (table.found[-1], sum(table.counts[-1])) == (26, 141)


def test_effects_have_their_shape_and_a_missed_segment_is_marked(report, write, offer):
    offer(Candidate("Ridge", "regression", columns="splines"))
    r = np.random.default_rng(0)
    shops, (size, noise) = r.integers(3, size=600), r.normal(size=(2, 600))
    days, late = np.datetime64("2020-01-01") + r.integers(900, size=600), r.uniform(size=600) < 0.2
    y = 3 * shops - size**2 + noise * np.where(late, 2, 0.2)
    rows = zip(days, np.array(["a", "b", "c"])[shops], size, late, y, strict=True)
    page, _ = report(write("day,shop,size,late,y", rows), "--target", "y")
    shape = {row[0]: float(row[2].replace("−", "-")) for row in page.tables["effect-1"]}
    assert shape == pytest.approx({"a": -3, "b": 0, "c": 3}, abs=0.3)
    assert "size raises, then lowers it" in page.text
    heading, *segments = page.tables["segments-3"]
    # The mean size of a normal error is 0.8 of its deviation.
    assert (heading[0], float(segments[1][4])) == ("late", pytest.approx(1.6, rel=0.2))


def test_the_decision_comes_first_and_its_tables_count_the_held_out_rows(report, write):
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    table = write("x,y", zip(x, np.where(x + noise > 1, "bad", "good"), strict=True))
    page, _ = report(table, "--target", "y", "--cost-false-positive=1", "--cost-false-negative=3")
    (found, missed), (alarms, _) = (map(int, row[1:3]) for row in page.tables["confusion"][1:])
    shares = (found + alarms) / 500, found / (found + alarms), found / (found + missed)
    used = ["0.25", *(f"{share:.1%}" for share in shares), f"{alarms + 3 * missed}"]
    assert used in page.tables["thresholds"]
    top = next(row for row in page.tables["lift"] if row[0] == "20%")
    assert float(top[1][:-1]) == pytest.approx(
        100 * (x + noise > 1)[np.argsort(-x)[:100]].mean(), abs=4
    )
    assert page.text.index("Acting on it") < page.text.index("Certified")


def test_a_notebook_shows_the_score_and_keeps_text_as_text(offer):
    offer(Candidate("Ridge", "regression"))
    model = AutoRegressor(target="<b>y")
    assert "not fitted" in model._repr_html_()
    x = np.random.default_rng(0).normal(size=30)
    card = model.fit(pl.DataFrame({"x": x, "<b>y": x + np.sin(9 * x)}))._repr_html_()
    assert (f"<b>{model.score_:.3f}</b>" in card, "<b>y" in card) == (True, False)


@pytest.mark.parametrize(
    ("model", "words"),
    [("KNeighborsClassifier", "spot-checked"), ("SVC", "Not covered: ")],
)
def test_the_page_says_what_the_certificate_leaves_out(report, penguins, offer, model, words):
    offer(*(row for row in CANDIDATES if row.name == model))
    assert (
        words
        in report(penguins, "--target", "sex", "--time-budget", 0.01, "--model", model)[0].text
    )


@pytest.mark.parametrize("order", [(), ("--time-order",)])
def test_a_class_that_only_the_last_rows_have(report, write, order):
    rows = [(i * 7 % 60, "b" if i >= (45 if order else 59) else "a") for i in range(60)]
    page, printed = report(write("x,y", rows), "--target", "y", *order)
    assert "Where it goes wrong" in page.text
    assert "1.000" not in printed


def test_a_model_that_is_no_better_than_a_constant_says_so_first(report, write, offer):
    offer(Candidate("Ridge", "regression", settings={"alpha": 1e12}))
    page, printed = report(write("x,y", [(i, 1.5 * i) for i in range(20)]), "--target", "y")
    assert page.text.index("no better than a constant") < page.text.index("Acting on it")
    assert "a constant on these rows.\nCertified: " in printed
