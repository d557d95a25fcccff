"""How every benchmark prints its results."""

import argparse
import json
import os

import torch


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    return parser


def report(figures, *, weights, as_json):
    if torch.cuda.is_available():
        hardware = torch.cuda.get_device_name()
    else:
        cpu = torch.cpu.get_capabilities()["cpu_name"], torch.backends.cpu.get_cpu_capability()
        hardware = f"{len(os.sched_getaffinity(0))} cores, {', '.join(cpu)}"
    figures = {**figures, "weights": weights, "hardware": hardware}
    rows = dict(_rows(figures))
    width = max(map(len, rows))
    for name, value in rows.items():
        print(f"{name:{width}}  {value}")
    if as_json:
        print(json.dumps(figures))


def _rows(figures, prefix=""):
    for name, value in figures.items():
        if not isinstance(value, dict):
            yield f"{prefix}{name}", value
        elif "median" in value:
            yield f"{prefix}{name}", "{median} ({min} to {max})".format(**value)
        else:
            yield from _rows(value, f"{prefix}{name}: ")
