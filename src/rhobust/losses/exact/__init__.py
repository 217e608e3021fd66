"""Proofs about a formula: its signs, where it rises and falls, its least value and its limits.

``forms`` is the algebra, ``enclosure`` bounds a form, ``signs`` finds its roots and ``limits`` its tails.
``curve`` puts them together for an ``Expr``. What cannot be proved raises ``Unsettled``.
"""
