"""Which entries lie in some assignment, and how they fall into blocks (Dulmage–Mendelsohn)."""

from matperm._kernels.arrays import Indices
from matperm._kernels.compile import helper, kernel
from matperm._problem.square import filled

FREE = -1


@kernel
def match_rows(row_start: Indices, cols: Indices, owner: Indices) -> int:
    """Give as many rows as possible a column each; return how many are left without.

    ``owner`` starts as FREE and ends as each column's row. This is Pothen and Fan's search, with
    look-ahead and alternating direction. A phase visits each column once, so layered graphs
    cannot trap it.
    """
    n_rows = row_start.size - 1
    waiting, path, via = filled(n_rows, 0), filled(n_rows, 0), filled(n_rows, 0)
    looked, tried, seen = filled(n_rows, 0), filled(n_rows, 0), filled(owner.size, 0)
    for row in range(n_rows):
        waiting[row], looked[row] = row, row_start[row]
    n_waiting, phase = n_rows, 0
    while True:
        phase += 1
        still_waiting = 0
        for root in waiting[:n_waiting]:
            depth = 0
            path[0], tried[0] = root, 0
            while depth >= 0:
                row = path[depth]
                start, stop = row_start[row], row_start[row + 1]
                while looked[row] < stop and owner[cols[looked[row]]] != FREE:
                    looked[row] += 1
                if looked[row] < stop:
                    via[depth] = cols[looked[row]]
                    break
                step, col = tried[depth], FREE
                while step < stop - start and col == FREE:
                    candidate = cols[start + step if phase % 2 else stop - 1 - step]
                    step += 1
                    if seen[candidate] != phase:
                        col = candidate
                if col == FREE:
                    depth -= 1
                else:
                    seen[col], tried[depth], via[depth] = phase, step, col
                    depth += 1
                    path[depth], tried[depth] = owner[col], 0
            for level in range(depth + 1):
                owner[via[level]] = path[level]
            if depth < 0:
                waiting[still_waiting] = root
                still_waiting += 1
        if still_waiting == 0 or still_waiting == n_waiting:
            return still_waiting
        n_waiting = still_waiting


@helper
def strong_components(row_start: Indices, cols: Indices, owner: Indices) -> Indices:
    """Label the rows of a matched square matrix by Tarjan's method; a label is one of its rows.

    An entry lies in some assignment exactly when its row and its column's owner share a label.
    """
    size = owner.size
    label, arrival, lowest = filled(size, FREE), filled(size, FREE), filled(size, 0)
    path, resume, unlabelled = filled(size, 0), filled(size, 0), filled(size, 0)
    clock = n_unlabelled = 0
    for root in range(size):
        depth = 0 if arrival[root] == FREE else -1
        path[0] = root
        while depth >= 0:
            row = path[depth]
            if arrival[row] == FREE:
                arrival[row], lowest[row], resume[row] = clock, clock, row_start[row]
                unlabelled[n_unlabelled] = row
                clock, n_unlabelled = clock + 1, n_unlabelled + 1
            entry, stop, low = resume[row], row_start[row + 1], lowest[row]
            while entry < stop and arrival[owner[cols[entry]]] != FREE:
                reached = lowest[owner[cols[entry]]]
                low = reached if reached < low else low
                entry += 1
            resume[row], lowest[row] = entry, low
            if entry < stop:
                depth += 1
                path[depth] = owner[cols[entry]]
                continue
            depth -= 1
            while low == arrival[row] and label[row] == FREE:
                n_unlabelled -= 1
                # A finished row must never lower another's mark.
                label[unlabelled[n_unlabelled]], lowest[unlabelled[n_unlabelled]] = row, size
    return label
