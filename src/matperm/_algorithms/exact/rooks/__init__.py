"""Equal weights with few forbidden pairs, by inclusion and exclusion over those pairs.

The forbidden pairs form a *board*, whose rook number r_k counts its partial assignments of size k.
With n rows and m ≥ n columns, the count is Σ (-1)^k r_k (m - k)! / (m - n)!. The algorithm ``tree``
lists the sums and products that count the partial assignments of each connected ``board``. They
are redone on polynomials for the count, and at the nodes of a quadrature for the ``marginals``.
"""
