"""The feature-lab paper's classifier: a linear SVM on one vector a view."""

import warnings

import numpy as np

_SVM_C = 4.0
"""The SVM's C, for vectors scaled to unit length on average."""


def fit_svm(
    vectors: np.ndarray, labels: np.ndarray, class_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return weights (class_count, D) and offsets (class_count,) of one-versus-rest SVMs.

    `vectors @ weights.T + offsets` is higher for the likelier class, and -1 for a class with no
    example. Each value is standardised first, so that joined descriptors count alike.
    """
    from sklearn.svm import LinearSVC  # Slow to import, and only fitting needs it.

    weights, offsets = np.zeros((class_count, vectors.shape[1])), np.full(class_count, -1.0)
    present = np.unique(labels)
    if len(present) < 2:
        offsets[present] = 1
        return weights, offsets
    mean, deviation = vectors.mean(0, dtype=float), vectors.std(0, dtype=float)
    scale = np.divide(
        1, deviation * len(mean) ** 0.5, out=np.zeros_like(mean), where=deviation > 1e-6
    )
    # One example a class is normal here. The filter stays, as catch_warnings is not thread-safe.
    warnings.filterwarnings("ignore", "The number of unique classes", UserWarning)
    # The primal solver draws no random numbers, so threads cannot change its answer.
    svm = LinearSVC(C=_SVM_C, dual=False, tol=1e-3)  # pyright: ignore[reportArgumentType]
    svm.fit((vectors - mean) * scale, labels)
    signs = np.array([-1, 1]) if len(present) == 2 else np.ones(len(present))
    weights[present] = signs[:, None] * svm.coef_ * scale
    offsets[present] = signs * svm.intercept_ - weights[present] @ mean
    return weights, offsets
