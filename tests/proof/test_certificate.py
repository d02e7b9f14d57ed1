import copy
import dataclasses
import json
import math
import pickle
import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from tightfit import Certificate, NotCertifiedWarning
from tightfit.core.estimator import CertifiedEstimator


def gap(**changes):
    figures = {"status": "certified", "value": 1e-7, "tol": 1e-6, "primal": 2, "dual": 1.9999998}
    return Certificate(**{"kind": "gap", **figures, **changes})


ESTIMATE = Certificate(kind="estimate", status="estimate", value=0.25)


def test_only_certified_is_ok():
    assert gap().ok
    assert not any(other.ok for other in (gap(status="refuted"), gap(status="undecided"), ESTIMATE))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": "proof"}, "kind must be"),
        ({"status": "ok"}, "status must be"),
        ({"kind": "estimate"}, "cannot be 'certified'"),
        ({"status": "estimate"}, "cannot be 'estimate'"),
        ({"dual": None}, "both primal and dual"),
        ({"value": math.nan}, "cannot be certified"),
        ({"value": math.inf}, "cannot be certified"),
    ],
)
def test_a_record_that_contradicts_itself_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        gap(**changes)


def test_it_is_frozen_with_its_details():
    given = {"slack": 1}
    certificate = gap(details=given)
    given["slack"] = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        certificate.status = "refuted"
    with pytest.raises(TypeError):
        certificate.details["slack"] = 3
    with pytest.raises(TypeError):
        certificate.details.clear()
    assert certificate.details == {"slack": 1}


def test_copies_are_equal():
    certificate = gap(status="undecided", value=math.nan, details={"witness": np.ones(2)})
    for twin in (pickle.loads(pickle.dumps(certificate)), copy.deepcopy(certificate)):
        assert twin == certificate
        assert hash(twin) == hash(certificate)
    assert certificate != gap()


def test_to_dict_is_strict_json():
    details = {"parts": {np.int64(1): np.array([0.5, np.nan])}, "pair": (np.True_, "a")}
    record = gap(status="undecided", value=math.inf, dual=-math.inf, details=details).to_dict()
    assert json.loads(json.dumps(record, allow_nan=False)) == {
        "kind": "gap",
        "status": "undecided",
        "ok": False,
        "value": None,
        "tol": 1e-6,
        "primal": 2.0,
        "dual": None,
        "details": {"parts": {"1": [0.5, None]}, "pair": [True, "a"]},
    }


@pytest.mark.parametrize(
    ("certificate", "start", "phrase"),
    [
        (gap(), "Certified", "no model can do better than 1.9999998"),
        (gap(status="undecided", value=0.5, dual=1), "Undecided", "all that is proven"),
        (gap(status="undecided", value=math.nan), "Undecided", "no bound"),
        (gap(status="refuted", details={"better": 1.5}), "Refuted", "1.5 can be reached"),
        (gap(kind="residual", status="refuted", value=0.3), "Refuted", "are off by 0.3"),
        (gap(details={"claim": "it separates.", "note": "See."}), "Certified", "separates. See."),
        (ESTIMATE, "Estimate (nothing is proven)", "0.25"),
    ],
)
def test_wording(certificate, start, phrase):
    assert str(certificate).startswith(start)
    assert phrase in str(certificate)


def test_html_keeps_text_as_text():
    page = gap(details={"note": "<script>", "<b>": 1.5})._repr_html_()
    assert "<script>" not in page
    assert "<th>&lt;b&gt;</th><td>1.5</td>" in page


@pytest.mark.parametrize("status", ["refuted", "undecided"])
def test_a_failed_fit_warns_once_at_the_callers_line(status):
    with pytest.warns(NotCertifiedWarning, match=r"(?i)not certified.*Raise max_iter") as caught:
        CertifiedEstimator()._record(gap(status=status), "Raise max_iter.")
    assert [warning.filename for warning in caught] == [__file__]
    assert issubclass(NotCertifiedWarning, ConvergenceWarning)


@pytest.mark.parametrize("certificate", [gap(), ESTIMATE])
def test_proofs_and_estimates_do_not_warn(certificate):
    model = CertifiedEstimator()
    with warnings.catch_warnings(action="error"):
        model._record(certificate, "")
    assert model.certificate_ is certificate
