"""Kasteleyn's method: with the right signs, a planar block's permanent is a determinant.

``planarity`` recognises such a block, and ``signs`` finds its signs. ``factors`` gives the value
and marginals from a sparse LU, ``draws`` follows a ``dissection``, and ``residues`` gives counts.
"""
