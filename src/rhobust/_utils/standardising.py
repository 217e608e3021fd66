"""The coordinates that training works in, where features of any size and offset are alike."""

from dataclasses import dataclass

import numpy as np

from rhobust._utils.arrays import Array, Matrix, column_moments, is_sparse

#: Sparse moments come from sums of squares, in which a deviation below this share of the mean is rounding.
_SPARSE_NOISE = 1e-7
#: The unit of a 0/1 feature is the deviation of a fair coin, so that a rare word does not look like a large one.
_COIN = 0.5


@dataclass(frozen=True, eq=False)
class Standardiser:
    """z = (x − centre)·inverse_scale. A feature that a model should not use has an inverse scale of 0.

    >>> standardiser = Standardiser.of(np.array([[0.0, 7.0], [4.0, 7.0]]))
    >>> standardiser.apply(np.array([[6.0, 9.0]])).tolist()
    [[2.0, 0.0]]
    """

    centre: Array
    inverse_scale: Array

    @classmethod
    def of(
        cls,
        X: Matrix,
        weights: Array | None = None,
        budgets: Array | float = 0.0,
        *,
        coded: Array | None = None,
        centred: bool = True,
    ) -> "Standardiser":
        """Measure weighted rows. Sparse rows are never centred, so that they stay sparse.

        Args:
            budgets: how far an attacker moves each feature. It counts as spread, as noise of that size would.
            coded: a mask of the features that stand for words or categories.
            centred: False for a model without an intercept. A constant feature that moves can then serve as one.
        """
        mean, std = column_moments(X, weights)
        usable = std > _SPARSE_NOISE * abs(mean) * is_sparse(X)
        if not centred:
            usable |= (mean != 0) & (np.asarray(budgets) > 0)
        centre = mean if centred and not is_sparse(X) else np.zeros_like(mean)
        scale = np.hypot(np.hypot(std, mean - centre), budgets)
        if coded is not None:
            scale[coded] = _COIN
        return cls(centre, np.divide(1, scale, out=np.zeros_like(scale), where=usable))

    def apply(self, X: Matrix) -> Matrix:
        """A standardised copy of the rows, in double precision."""
        if is_sparse(X):
            Z = X.tocsr().astype(float)
            Z.data *= self.inverse_scale[Z.indices]
            return Z
        Z = X - self.centre
        Z *= self.inverse_scale
        return Z

    def fold(self, weights: Array, offsets: Array) -> tuple[Array, Array]:
        """The map z ↦ weights·z + offsets, with weights (outputs, features), as the same map of x."""
        raw = weights * self.inverse_scale
        return raw, offsets - raw @ self.centre
