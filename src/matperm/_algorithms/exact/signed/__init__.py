"""Glynn's formula for entries of any sign or phase, with repeated lines and a proven error.

The sum in ``glynn`` rounds entries to a grid. That is harmless where no minor can cancel, but here
its effect has no useful bound, so each entry is kept whole, in two parts. That takes twice the
additions, which is why the two sums keep separate kernels.

``pieces`` splits and scales a matrix, ``walk`` lists the patterns of signs, ``kernel`` sums over
them in real, complex or modular arithmetic, and ``sums`` runs it and bounds its error.
"""
