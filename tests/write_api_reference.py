"""Write docs/api.md from the code. Run `python -m tests.write_api_reference` after a change."""

import inspect
from importlib import import_module
from pathlib import Path

import tightfit

NAMESPACES = ("distributed", "duality", "plot", "rl")
DOCS = Path(__file__).parents[1] / "docs"
# The names that each page explains. A namespace's own name stands for all of its names.
PAGES = {
    "autoencoders": "Autoencoder VQVAE VariationalAutoencoder",
    "bagging-and-adaboost": (
        "AdaBoostClassifier AdaBoostRegressor BaggingClassifier BaggingRegressor ensemble_variance"
    ),
    "bayes": (
        "BernoulliNB CategoricalNB GaussianNB LinearDiscriminantAnalysis MultinomialNB "
        "QuadraticDiscriminantAnalysis bayes_decision"
    ),
    "best-model": "AutoClassifier AutoRegressor BlendClassifier BlendRegressor ThresholdClassifier",
    "bias-variance": "bias_variance",
    "boosting": (
        "GradientBoostingClassifier GradientBoostingRegressor HistGradientBoostingClassifier "
        "HistGradientBoostingRegressor"
    ),
    "certificates": "Certificate NotCertifiedWarning verify",
    "conjugate-priors": (
        "BernoulliPosterior CategoricalPosterior GaussianMeanPosterior GaussianPosterior"
    ),
    "deriving-duals": "duality.conjugate duality.fenchel_dual",
    "distributed": "distributed",
    "exporting": "to_onnx to_sklearn",
    "generalised-linear-models": "GammaRegressor PoissonRegressor TweedieRegressor",
    "hnsw": "HNSWIndex",
    "kernel-ridge": "KernelRidge KernelRidgeCV",
    "kernels": (
        "LaplacianKernel LinearKernel PolynomialKernel ProductKernel RBFKernel ScaledKernel "
        "SigmoidKernel SumKernel check_mercer"
    ),
    "kkt": (
        "duality.ParseError duality.Problem duality.Solution duality.check_callables "
        "duality.check_linear_program duality.check_quadratic_program"
    ),
    "lasso": "ElasticNet ElasticNetCV Lasso LassoCV lasso_path",
    "least-squares": "BayesianRidge LinearRegression Ridge RidgeClassifier RidgeCV",
    "logistic-regression": "LogisticRegression LogisticRegressionCV",
    "manifolds": ("Isomap LocalityPreservingProjection LocallyLinearEmbedding SpectralEmbedding"),
    "metric-learning": "MMC",
    "model-files": "load load_word2vec_format save save_word2vec_format",
    "neighbors": (
        "KNeighborsClassifier KNeighborsRegressor KNeighborsTransformer NearestNeighbors"
    ),
    "networks": "MLPClassifier MLPRegressor",
    "pca": "ClassicalMDS KernelPCA PCA TruncatedSVD",
    "perceptron": "Perceptron",
    "planning": (
        "rl.DivergenceError rl.MDP rl.Solution rl.certify rl.evaluate_policy rl.gambler "
        "rl.gridworld rl.policy_iteration rl.random_walk rl.solve rl.value_iteration"
    ),
    "plots": "plot",
    "reinforcement-learning": (
        "rl.Bins rl.ExpectedSARSA rl.ExponentialDecay rl.LinearDecay rl.MonteCarloControl "
        "rl.MonteCarloPrediction rl.QLearning rl.SARSA rl.TDPrediction"
    ),
    "robust-pca": "RobustPCA",
    "stochastic-gradient-descent": "SGDClassifier SGDRegressor",
    "support-vector-machines": "LinearSVC LinearSVR NotSeparableError SVC SVR",
    "tables": "TableEncoder read_table",
    "trees-and-forests": (
        "DecisionTreeClassifier DecisionTreeRegressor ExtraTreesClassifier "
        "ExtraTreesRegressor RandomForestClassifier RandomForestRegressor export_text"
    ),
    "validating": "check_monotonic export_proof optimum_bounds output_range",
    "word-vectors": "Word2Vec",
}
PAGE_OF = {name: page for page, names in PAGES.items() for name in names.split()}
INTRODUCTION = """# API reference

Every public name, with its arguments and the page that explains it. `help()` on a name describes
each argument and fitted attribute. Methods inherited from scikit-learn, such as `get_params`,
`score` and `fit_transform`, are not listed. `python -m tests.write_api_reference` writes this page.
"""


def reference():
    parts = [INTRODUCTION]
    for module in (tightfit, *(import_module(f"tightfit.{name}") for name in NAMESPACES)):
        parts.append(f"## `{module.__name__}`\n")
        parts += [entry(module, name) for name in module.__all__]
    return "\n".join(parts)


def entry(module, name):
    item, namespace = getattr(module, name), module.__name__.partition(".")[2]
    summary = " ".join(inspect.getdoc(item).split("\n\n")[0].split())
    page = PAGE_OF.get(namespace) or PAGE_OF[f"{namespace}.{name}".lstrip(".")]
    heading = f"**`{name}`**"
    if not (inspect.isclass(item) and issubclass(item, BaseException)):
        heading += f" `{arguments(item)}`"
    lines = [heading, f"<br>{summary} [More]({page}.md)"]
    if inspect.isclass(item) and (own := methods(item)):
        lines.append(f"<br>Methods: {', '.join(own)}")
    return "\n".join(lines) + "\n"


def arguments(item):
    """The signature without `self` and annotations."""
    signature = inspect.signature(item)
    bare = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self" and not each.name.startswith("_")
    ]
    return str(inspect.Signature(bare))


def methods(item):
    found = {
        name: member
        for base in reversed(item.__mro__)
        if base.__module__.startswith("tightfit")
        for name, member in vars(base).items()
        if not name.startswith(("_", "set_"))
    }
    callables = {name: getattr(item, name, None) for name in sorted(found)}
    return [f"`{name}{arguments(f)}`" for name, f in callables.items() if inspect.isroutine(f)]


if __name__ == "__main__":
    (DOCS / "api.md").write_text(reference(), encoding="utf-8")
