"""Exact statistics of proportions. SciPy is imported on demand, because that takes a second."""

SIGNIFICANCE_LEVEL = 0.05


def compute_confidence_interval(count: int, total: int) -> tuple[float, float]:
    """Return the 95% Clopper-Pearson interval of `count` in `total`; (0, 1) if `total` is 0."""
    from scipy.special import betaincinv  # `binomtest` takes 20 ms to find the same by iteration

    tail = SIGNIFICANCE_LEVEL / 2
    low = betaincinv(count, total - count + 1, tail) if count else 0
    high = betaincinv(count + 1, total - count, 1 - tail) if count < total else 1
    return float(low), float(high)


def compute_sign_test_p_value(win_count: int, loss_count: int) -> float:
    """Return the two-sided p-value of the hypothesis that wins and losses are equally likely."""
    from scipy.stats import binomtest

    total = win_count + loss_count
    return float(binomtest(win_count, total).pvalue) if total else 1.0
