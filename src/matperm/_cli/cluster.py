"""The workers that the options ask for: threads, or a Dask cluster that is already running."""

import argparse
import contextlib
import importlib
from collections.abc import Iterator

from matperm._cli.arguments import UsageError
from matperm._cli.terminal import complain
from matperm._runtime.work import Workers


@contextlib.contextmanager
def workers_of(arguments: argparse.Namespace) -> Iterator[Workers]:
    address = getattr(arguments, "scheduler", None)
    if address is None:
        yield getattr(arguments, "workers", None)
        return
    if not address.strip():
        raise UsageError("--scheduler needs an address, such as tcp://HOST:8786")
    try:
        distributed = importlib.import_module("distributed")
    except ImportError:
        raise UsageError("--scheduler needs Dask: pip install 'matperm[dask]'") from None
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(
            f"cannot use the Dask scheduler at {address}: {error}; check that it is running there"
        ) from None
    with client:
        if not client.nthreads():
            complain(f"the cluster at {address} has no workers yet; long work will wait for one")
        yield client.get_executor(pure=False)
