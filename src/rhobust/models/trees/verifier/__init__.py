"""Exact verification of tree ensembles by branch and bound.

``variables`` restates the trees on the things that an attacker changes one by one: a number with its missing
marker, or a group of one-hot columns. The splits cut each variable into *cells*, and a *state* is a cell with
the way of getting there (a move, a flip or a lie) and its cost. ``reach`` lists one row's states and the leaves
that they can reach. ``search`` then branches on *literals*, each of which is one side of a split
(``branching``), prunes with the bounds in ``relaxation``, and tries inputs (``sums``). ``rounds`` shares out the
rows and the work, for ``margins`` at one strength of the attacker and for ``breaking`` at many. Rows that
``transfer`` breaks with other rows' inputs need no search.
"""
