"""A certificate for a reader who has not met one, saying no more than it proves."""

from typing import Any

from tightfit.proof.certificate import Certificate

_NOT_ACCURACY = (
    "That is about the fit to this table. It does not show that this is the right kind of model, "
    "nor how well it predicts new rows, which the score estimates."
)
_PROVEN = {
    "gap": "Fitting this model means making one number, its objective, as small as possible. It is "
    "proven that no model of this kind, with these settings and columns, has an objective lower "
    "by more than the gap below.",
    "residual": "This model is defined by equations. They were worked out again from the table, "
    "apart from the code that fitted it, and they hold to the tolerance below.",
    "bound": "A theorem says how this model must behave on the rows that it was fitted to, and it "
    "was checked that it does. Another model of its kind may still fit them better.",
}
_SPOT_CHECK = (
    "This model answers by looking up the nearest rows of the table. It was checked that it holds "
    "those rows, and that it finds the right ones for a sample of them."
)
_NOT_PROVEN = {
    "estimate": "Nothing is proven of this fit. The figure below is a measurement, and is not the "
    "score above.",
    "undecided": "The check could neither prove this fit right nor prove it wrong. The score does "
    "not depend on that.",
    "refuted": "The check proved that this fit is not what its method should give. The score does "
    "not depend on that.",
}
_ADDED_PROBABILITIES = "Its probabilities were fitted afterwards, and are not covered."


def verdict(certificate: Certificate) -> str:
    """A word or two, for the head of the page."""
    if _is_spot_check(certificate):
        return "Spot-checked"
    return "Not proven" if certificate.status == "estimate" else certificate.status.capitalize()


def meaning(model: Any) -> str:
    """What a fitted model's certificate does and does not show."""
    certificate = model.certificate_
    if not certificate.ok:
        return _NOT_PROVEN[certificate.status]
    proven = _SPOT_CHECK if _is_spot_check(certificate) else _PROVEN[certificate.kind]
    added = [_ADDED_PROBABILITIES] if getattr(model, "probability", False) else []
    return " ".join([proven, *added, _NOT_ACCURACY])


def _is_spot_check(certificate: Certificate) -> bool:
    return certificate.ok and "queries" in certificate.details
