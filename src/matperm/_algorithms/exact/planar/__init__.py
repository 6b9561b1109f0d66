"""Kasteleyn's method: with the right signs, a planar block's permanent is a determinant.

``planarity`` recognises such a block, and ``signs`` finds them. ``factors`` gives the value and
marginals from a sparse LU, ``draws`` gives draws along a ``dissection``, and ``residues`` counts.
"""
