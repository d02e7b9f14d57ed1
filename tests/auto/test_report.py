import hashlib
import re
import shlex
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

from tightfit.auto.candidates import CANDIDATES, Candidate
from tightfit.auto.report import calibration, confusion


class Page(HTMLParser):
    """A report's tags, its text, the cells of its tables, and its commands."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.tables, self.commands, self._open = [], "", [], [], None
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th", "pre"):
            self._open = self.commands if tag == "pre" else self.tables[-1][-1]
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
    counts = np.array([row[1:-1] for row in page.tables[1][1:]], dtype=int)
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
    assert [row[0] for row in page.tables[1][1:]] == ["signal", "noise"]


def test_a_users_words_stay_words(report, write):
    names = ["<script>alert(1)</script>", "{{ 7 * 7 }} 体重", "a\u202eb"]
    x = np.random.default_rng(0).normal(size=(60, 2))
    rows = [(a, b, "<img src=x>" if a + b > 0 else "$\\frac$") for a, b in x]
    page, _ = report(write(",".join(names), rows), "--target", names[2], "--metric", "roc_auc")
    assert "script" not in {tag for tag, _ in page.tags}
    assert [row[0] for row in page.tables[3][1:]] == names[:2]
    assert page.tables[1][0][1:3] == ["$\\frac$", "<img src=x>"]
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


@pytest.mark.parametrize("columns", ["scaled", "raw"])
def test_a_column_of_several_features_is_shuffled_as_one(report, write, offer, columns):
    model = "Ridge" if columns == "scaled" else "DecisionTreeRegressor"
    offer(Candidate(model, "regression", columns=columns))
    r = np.random.default_rng(0)
    days = np.datetime64("2020-01-01") + r.integers(900, size=200)
    shops, sizes = r.integers(3, size=200), r.normal(size=200)
    rows = zip(days, np.array(["a", "b", "c"])[shops], sizes, 3 * shops + sizes, strict=True)
    page, _ = report(write("day,shop,size,y", rows), "--target", "y")
    losses = {row[0]: float(row[1].split()[0]) for row in page.tables[1][1:]}
    # Shuffling a term of variance v adds 2v to the squared error; y's variance is 6 + 1.
    assert losses == pytest.approx({"shop": 12 / 7, "size": 2 / 7, "day": 0}, rel=0.3, abs=0.1)


def test_columns_that_there_was_no_time_to_shuffle_are_counted(report, penguins, monkeypatch):
    monkeypatch.setattr("tightfit.auto.report._MOST_SECONDS", 0)
    page, _ = report(penguins, "--target", "body_mass_g")
    assert "last 6 columns could be shuffled" in page.text


@pytest.mark.parametrize(
    ("model", "words"),
    [("KNeighborsClassifier", "The fitSpot-checked"), ("SVC", "Not covered: ")],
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
    assert "The fitNo better than a constant" in page.text
    assert "a constant on these rows.\nCertified: " in printed
