"""List a hydrocarbon's Kekulé structures, and its Pauling bond orders, from a list of bonds."""

import argparse

import matplotlib.pyplot as plt
import networkx as nx

import matperm

# Each chain of carbon atoms, between commas, has a bond from each atom to the next.
BONDS = {
    "benzene": "1 2 3 4 5 6 1",
    "naphthalene": "1 2 3 4 4a 5 6 7 8 8a 1, 4a 8a",
    "anthracene": "1 2 3 4 4a 10 10a 5 6 7 8 8a 9 9a 1, 4a 9a, 8a 10a",
    "phenanthrene": "1 2 3 4 4a 4b 5 6 7 8 8a 9 10 10a 1, 4a 10a, 4b 8a",
    "pyrene": "1 2 3 3a 4 5 5a 6 7 8 8a 9 10 10a 1, 3a 10b 10a, 5a 10c 8a, 10b 10c",
    "phenalenyl": "1 2 3 3a 4 5 6 6a 7 8 9 9a 1, 3a 9b 6a, 9a 9b",
}


def molecule(bonds):
    return nx.Graph(bond for chain in bonds.split(",") for bond in nx.utils.pairwise(chain.split()))


def structures(graph, most=1000):
    """Each structure's double bonds."""
    if not matperm.count(graph):
        return []
    doubles = matperm.best(graph, most).to_frame()
    return [own[["row", "column"]].to_numpy().tolist() for _, own in doubles.groupby("rank")]


def bond_orders(graph):
    """The share of the structures in which each bond is double."""
    bonds = matperm.permanent(graph, "exact", marginals=True).to_frame()
    return {frozenset([bond.row, bond.column]): bond.probability for bond in bonds.itertuples()}


def draw(graph, picture):
    found, places = structures(graph, 8), nx.kamada_kawai_layout(graph)
    figure = plt.figure(figsize=(2 * len(found) + 4, 3.6), layout="constrained")
    *panels, last = figure.subplots(1, len(found) + 1, width_ratios=[1] * len(found) + [2])
    for axes, doubles in zip([*panels, last], [*found, []], strict=True):
        nx.draw_networkx_edges(graph, places, doubles, width=4, edge_color="C0", ax=axes)
        nx.draw(graph, places, axes, node_size=0)
        axes.set(aspect=1, title=None if doubles else "Pauling bond orders")
    orders = {tuple(bond): f"{order:.2f}" for bond, order in bond_orders(graph).items()}
    nx.draw_networkx_edge_labels(graph, places, orders, font_size=8, rotate=False, ax=last)
    figure.savefig(picture)
    print(f"Wrote {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bonds", help="a text file with two atoms on each line")
    parser.add_argument("--picture", default="kekule.png")
    options = parser.parse_args()
    molecules = {name: molecule(bonds) for name, bonds in BONDS.items()}
    if options.bonds:
        molecules = {options.bonds: nx.read_edgelist(options.bonds)}
    for name, graph in molecules.items():
        print(f"{name}: {matperm.count(graph)} Kekulé structures")
    if matperm.count(shown := molecules[options.bonds or "phenanthrene"]):
        draw(shown, options.picture)
