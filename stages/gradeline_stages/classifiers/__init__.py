"""Classifiers: scikit-learn estimators, loaded lazily so that grading does not import them."""

import lazy_loader  # type: ignore[import-untyped]

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "estimators.gaussian": [
            "RegularisedDiscriminant",
            "MixtureDiscriminant",
            "ReducedKernelDiscriminant",
        ],
        "estimators.kernel": ["KernelDiscriminant", "RbfNetwork", "LocalLinearRegression"],
        "estimators.mars": ["FlexibleDiscriminant"],
        "estimators.prototypes": [
            "Lvq",
            "LearningKnn",
            "Multiedit",
            "CondensedNeighbours",
            "LabelledSom",
        ],
        "estimators.subspace": ["Clafic", "Alsm"],
        "estimators.neural": ["HopfieldMemory", "GeneticMlp"],
        "estimators.image_features": ["KarhunenLoeve", "GaborSomFeatures", "NeocognitronFeatures"],
        "estimators.meta": ["Committee", "RejectOption", "MinimumRisk"],
        "estimators.lenet": ["LeNetFeatures"],
        "estimators.standard": [
            "PCA",
            "SVC",
            "DecisionTreeClassifier",
            "GaussianMixture",
            "GaussianNB",
            "KMeans",
            "KNeighborsClassifier",
            "LinearDiscriminantAnalysis",
            "MLPClassifier",
            "NearestCentroid",
            "Perceptron",
            "QuadraticDiscriminantAnalysis",
            "SelectKBest",
            "SequentialFeatureSelector",
        ],
    },
)
