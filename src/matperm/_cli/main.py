"""The console script."""

import argparse
import json
import math
import sys

import matperm
from matperm._methods.table import METHODS


def main() -> int:
    parser = argparse.ArgumentParser(prog="matperm")
    parser.add_argument("file")
    parser.add_argument("--method", choices=METHODS, default="auto")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    from matperm._solve.result import format_value

    try:
        result = matperm.permanent(matperm.read(arguments.file), arguments.method)
    except (ValueError, RuntimeError, OSError) as error:
        print(f"matperm: {error}", file=sys.stderr)
        return 1
    fields = {
        "log_value": result.log_value if result.log_value > -math.inf else None,
        "value": format_value(result.log_value, 12),
        "kind": result.kind,
        "method": result.method,
        "sweeps": result.sweeps,
    }
    print(json.dumps(fields) if arguments.json else str(result).strip("<>"))
    return 0
