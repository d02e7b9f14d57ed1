from tightfit import distributed as distributed
from tightfit import duality as duality
from tightfit import plot as plot
from tightfit import rl as rl
from tightfit.auto.blend.estimator import BlendClassifier as BlendClassifier
from tightfit.auto.blend.estimator import BlendRegressor as BlendRegressor
from tightfit.auto.decision import ThresholdClassifier as ThresholdClassifier
from tightfit.auto.estimator import AutoClassifier as AutoClassifier
from tightfit.auto.estimator import AutoRegressor as AutoRegressor
from tightfit.bayes.base import bayes_decision as bayes_decision
from tightfit.bayes.conjugate import BernoulliPosterior as BernoulliPosterior
from tightfit.bayes.conjugate import CategoricalPosterior as CategoricalPosterior
from tightfit.bayes.conjugate_gaussian import GaussianMeanPosterior as GaussianMeanPosterior
from tightfit.bayes.conjugate_gaussian import GaussianPosterior as GaussianPosterior
from tightfit.bayes.discriminant.estimator import (
    LinearDiscriminantAnalysis as LinearDiscriminantAnalysis,
)
from tightfit.bayes.discriminant.estimator import (
    QuadraticDiscriminantAnalysis as QuadraticDiscriminantAnalysis,
)
from tightfit.bayes.naive.categorical import CategoricalNB as CategoricalNB
from tightfit.bayes.naive.discrete import BernoulliNB as BernoulliNB
from tightfit.bayes.naive.discrete import MultinomialNB as MultinomialNB
from tightfit.bayes.naive.estimator import GaussianNB as GaussianNB
from tightfit.boxes.questions import check_monotonic as check_monotonic
from tightfit.boxes.questions import output_range as output_range
from tightfit.convert.onnx_models import to_onnx as to_onnx
from tightfit.convert.sklearn_models import to_sklearn as to_sklearn
from tightfit.core.estimator import NotCertifiedWarning as NotCertifiedWarning
from tightfit.diagnostics.decomposition import bias_variance as bias_variance
from tightfit.diagnostics.ensemble_variance import ensemble_variance as ensemble_variance
from tightfit.diagnostics.verification import verify as verify
from tightfit.kernel.mercer import check_mercer as check_mercer
from tightfit.kernel.ridge.cv import KernelRidgeCV as KernelRidgeCV
from tightfit.kernel.ridge.estimator import KernelRidge as KernelRidge
from tightfit.kernel.svm.linear_svc import LinearSVC as LinearSVC
from tightfit.kernel.svm.solver.training import NotSeparableError as NotSeparableError
from tightfit.kernel.svm.svc import SVC as SVC
from tightfit.kernel.svm.svr import SVR as SVR
from tightfit.kernel.svm.svr import LinearSVR as LinearSVR
from tightfit.linear.bayesian.estimator import BayesianRidge as BayesianRidge
from tightfit.linear.glm.estimator import GammaRegressor as GammaRegressor
from tightfit.linear.glm.estimator import PoissonRegressor as PoissonRegressor
from tightfit.linear.glm.estimator import TweedieRegressor as TweedieRegressor
from tightfit.linear.lasso.cv import ElasticNetCV as ElasticNetCV
from tightfit.linear.lasso.cv import LassoCV as LassoCV
from tightfit.linear.lasso.estimator import ElasticNet as ElasticNet
from tightfit.linear.lasso.estimator import Lasso as Lasso
from tightfit.linear.lasso.path import lasso_path as lasso_path
from tightfit.linear.least_squares.linear_regression import LinearRegression as LinearRegression
from tightfit.linear.least_squares.ridge import Ridge as Ridge
from tightfit.linear.least_squares.ridge import RidgeCV as RidgeCV
from tightfit.linear.least_squares.ridge_classifier import RidgeClassifier as RidgeClassifier
from tightfit.linear.logistic.cv import LogisticRegressionCV as LogisticRegressionCV
from tightfit.linear.logistic.estimator import LogisticRegression as LogisticRegression
from tightfit.linear.perceptron.estimator import Perceptron as Perceptron
from tightfit.linear.sgd.estimator import SGDClassifier as SGDClassifier
from tightfit.linear.sgd.estimator import SGDRegressor as SGDRegressor
from tightfit.neighbors.exact.estimator import NearestNeighbors as NearestNeighbors
from tightfit.neighbors.exact.knn import KNeighborsClassifier as KNeighborsClassifier
from tightfit.neighbors.exact.knn import KNeighborsRegressor as KNeighborsRegressor
from tightfit.neighbors.exact.transformer import KNeighborsTransformer as KNeighborsTransformer
from tightfit.neighbors.hnsw.index import HNSWIndex as HNSWIndex
from tightfit.neighbors.mmc.estimator import MMC as MMC
from tightfit.neural.autoencoders.estimator import Autoencoder as Autoencoder
from tightfit.neural.autoencoders.variational import (
    VariationalAutoencoder as VariationalAutoencoder,
)
from tightfit.neural.autoencoders.vqvae import VQVAE as VQVAE
from tightfit.neural.mlp import MLPClassifier as MLPClassifier
from tightfit.neural.mlp import MLPRegressor as MLPRegressor
from tightfit.numerics.kernels.formulas import LaplacianKernel as LaplacianKernel
from tightfit.numerics.kernels.formulas import LinearKernel as LinearKernel
from tightfit.numerics.kernels.formulas import PolynomialKernel as PolynomialKernel
from tightfit.numerics.kernels.formulas import ProductKernel as ProductKernel
from tightfit.numerics.kernels.formulas import RBFKernel as RBFKernel
from tightfit.numerics.kernels.formulas import ScaledKernel as ScaledKernel
from tightfit.numerics.kernels.formulas import SigmoidKernel as SigmoidKernel
from tightfit.numerics.kernels.formulas import SumKernel as SumKernel
from tightfit.optimum.bounds import optimum_bounds as optimum_bounds
from tightfit.optimum.export import export_proof as export_proof
from tightfit.proof.certificate import Certificate as Certificate
from tightfit.reduction.gram.estimator import KernelPCA as KernelPCA
from tightfit.reduction.gram.mds import ClassicalMDS as ClassicalMDS
from tightfit.reduction.manifold.isomap import Isomap as Isomap
from tightfit.reduction.manifold.lpp import (
    LocalityPreservingProjection as LocalityPreservingProjection,
)
from tightfit.reduction.manifold.smooth import LocallyLinearEmbedding as LocallyLinearEmbedding
from tightfit.reduction.manifold.smooth import SpectralEmbedding as SpectralEmbedding
from tightfit.reduction.pca.estimator import PCA as PCA
from tightfit.reduction.pca.truncated_svd import TruncatedSVD as TruncatedSVD
from tightfit.reduction.robust.estimator import RobustPCA as RobustPCA
from tightfit.storage.model_file import load as load
from tightfit.storage.model_file import save as save
from tightfit.storage.word_vectors import load_word2vec_format as load_word2vec_format
from tightfit.storage.word_vectors import save_word2vec_format as save_word2vec_format
from tightfit.tables.encoder import TableEncoder as TableEncoder
from tightfit.tables.reader import read_table as read_table
from tightfit.trees.boosting.estimator import (
    HistGradientBoostingClassifier as HistGradientBoostingClassifier,
)
from tightfit.trees.boosting.estimator import (
    HistGradientBoostingRegressor as HistGradientBoostingRegressor,
)
from tightfit.trees.boosting.textbook.estimator import (
    GradientBoostingClassifier as GradientBoostingClassifier,
)
from tightfit.trees.boosting.textbook.estimator import (
    GradientBoostingRegressor as GradientBoostingRegressor,
)
from tightfit.trees.cart.estimator import DecisionTreeClassifier as DecisionTreeClassifier
from tightfit.trees.cart.estimator import DecisionTreeRegressor as DecisionTreeRegressor
from tightfit.trees.cart.estimator import export_text as export_text
from tightfit.trees.ensembles.adaboost.estimator import AdaBoostClassifier as AdaBoostClassifier
from tightfit.trees.ensembles.adaboost.regressor import AdaBoostRegressor as AdaBoostRegressor
from tightfit.trees.ensembles.bagging import BaggingClassifier as BaggingClassifier
from tightfit.trees.ensembles.bagging import BaggingRegressor as BaggingRegressor
from tightfit.trees.forest.estimator import ExtraTreesClassifier as ExtraTreesClassifier
from tightfit.trees.forest.estimator import ExtraTreesRegressor as ExtraTreesRegressor
from tightfit.trees.forest.estimator import RandomForestClassifier as RandomForestClassifier
from tightfit.trees.forest.estimator import RandomForestRegressor as RandomForestRegressor
from tightfit.words.estimator import Word2Vec as Word2Vec

__version__: str
