"""The methods of `tightfit embed`, and how each is set up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tightfit.core.extras import require_extra
from tightfit.core.names import resolve

NEIGHBOURS = 10
# Isomap on more rows than this measures paths from landmarks.
_ALL_PATHS_UP_TO, _LANDMARKS = 5000, 1000


@dataclass(frozen=True)
class Method:
    """`model` is a public name. A `supervised` one learns from the classes of `--color`."""

    name: str
    model: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    graph: bool = False
    supervised: bool = False
    extra: str | None = None

    def build(self, n_rows: int, components: int, neighbours: int | None, seed: int) -> Any:
        """The unfitted model for a table of this many rows."""
        settings = {**self.settings, "n_components": components}
        if self.graph:
            settings["n_neighbors"] = neighbours or min(NEIGHBOURS, n_rows - 1)
        if self.model == "Isomap" and n_rows > _ALL_PATHS_UP_TO:
            settings["n_landmarks"] = _LANDMARKS
        model = resolve(self.model)(**settings)
        return model.set_params(random_state=seed) if hasattr(model, "random_state") else model


METHODS = (
    Method("pca", "PCA"),
    Method("kernel-pca", "KernelPCA", {"kernel": "rbf"}),
    Method("lda", "LinearDiscriminantAnalysis", supervised=True),
    Method("mds", "ClassicalMDS"),
    Method("isomap", "Isomap", graph=True),
    Method("lle", "LocallyLinearEmbedding", graph=True),
    Method("eigenmaps", "SpectralEmbedding", graph=True),
    Method("lpp", "LocalityPreservingProjection", graph=True),
    Method("autoencoder", "Autoencoder", extra="neural"),
    Method("vae", "VariationalAutoencoder", extra="neural"),
    Method("vqvae", "VQVAE", extra="neural"),
)
NAMES = ", ".join(method.name for method in METHODS)


def named(name: str) -> Method:
    """The method with this name or class name, if it can run here."""
    for method in METHODS:
        if name.lower() in (method.name, method.model.lower()):
            try:
                if method.extra:
                    require_extra(method.extra, f"--method {method.name}")
            except ModuleNotFoundError as error:
                raise ValueError(str(error)) from None
            return method
    raise ValueError(f"There is no method {name!r}. Choose one of {NAMES}.")
