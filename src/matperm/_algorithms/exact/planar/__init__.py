"""Kasteleyn's method: with the right signs, a planar block's permanent is a determinant.

``signs`` recognises such a block and finds them. ``factors`` gives the value and marginals from a
sparse LU, ``draws`` gives draws from more of those, and ``residues`` gives counts.
"""
