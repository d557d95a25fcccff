"""How every benchmark prints its results."""

import argparse
import json

import torch
from vllm.utils.torch_utils import available_cpu_count


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    return parser


def report(figures, *, weights, as_json):
    if torch.cuda.is_available():
        hardware = torch.cuda.get_device_name()
    else:
        hardware = f"{available_cpu_count()} cores, {torch.cpu.get_capabilities()['cpu_name']}"
    figures = {**figures, "weights": weights, "hardware": hardware}
    width = max(map(len, figures))
    for name, value in figures.items():
        print(f"{name:{width}}  {value}")
    if as_json:
        print(json.dumps(figures))
