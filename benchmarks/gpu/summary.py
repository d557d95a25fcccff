"""The figures that the saved results add up to. What was not measured is None."""

import json
import math

from benchmarks.gpu.cases import CASES
from benchmarks.gpu.results import FAILURE, has_failed
from benchmarks.verify import FP8, agreement

_PARITY = {
    "with_builtin": ("ours", "builtin"),
    "with_builtin_in_float32": ("ours_float32", "builtin_float32"),
    "with_drafts_off": ("ours", "no_drafts"),
    "with_encoder_unfused": ("ours", "encoder_unfused"),
    "of_ocr_2_with_encoder_unfused": ("ocr_2", "ocr_2_unfused"),
    "of_builtin_with_itself_tuned": ("builtin", "builtin_tuned"),  # What rounding alone does.
    **{
        f"of_{name}_with_builtin": (name, f"builtin_{name}")
        for name in ("compressed_decoder", "unlimited", "unlimited_2")
    },
}
_QUANTISED = (*FP8, "fp8_checkpoint", "compressed_checkpoint", "compressed_decoder")
_SWEEP = (
    "pages_per_second",
    "concurrency",
    "mean_draft_width",
    "tokens_a_step",
    "decode_steps_in_full_graphs",
    "pages_an_encoder_call",
    "steps_with_prefill",
)


def summarise(results):
    saved = results.read()
    good = {
        (case, name): figures
        for case in CASES
        for name, figures in saved.get(case, {}).items()
        if name in CASES[case].measures and not has_failed(figures)
    }
    runs = {key: figures for key, figures in good.items() if "pages_per_second" in figures}
    rates = {key: figures["pages_per_second"] for key, figures in runs.items()}
    theirs = {key: rate for key, rate in rates.items() if CASES[key[0]].built_in}
    best = max(theirs, key=theirs.get, default=None)
    headline = {
        "builtin_best": best and " ".join(best),
        "builtin_pages_per_second": rates.get(best),
    }
    for kind in ("born_digital", "scans"):
        ours = rates.get(("ours", kind))
        headline |= {
            f"pages_per_second_{kind}": ours,
            f"speedup_{kind}": _ratio(ours, rates.get(best)),
            f"speedup_{kind}_one_front_end": _ratio(ours, rates.get(("builtin", "scans"))),
        }
    timed = [key for key in (("ours", "born_digital"), ("ours", "scans"), best) if key in runs]
    engines = _each(saved, "engine")
    return {
        "page_time": {" ".join(key): runs[key] for key in timed},
        "encoder": {case: value for (case, name), value in good.items() if name == "encoder"},
        "sweep": {" ".join(key): {name: runs[key][name] for name in _SWEEP} for key in runs},
        "tesseract": _tesseract(runs, rates.get(best)),
        "routing": good.get(("routing", "routing")),
        "parity": {name: _parity(good, *cases) for name, cases in _PARITY.items()},
        "drift_from_16_bits": {case: _parity(good, case, "ours") for case in _QUANTISED},
        "compiled_by_requests": _each(saved, "compiled_by_requests"),
        "start_seconds": {case: engine["start_seconds"] for case, engine in engines.items()},
        **headline,  # Last, where the end of a long output shows it.
        "failed": _failures(saved),
        "left": [case for case in CASES if results.missing(case, CASES[case].measures)],
        "measured_on": sorted(set(map(_conditions, engines.values()))),
    }


def _ratio(ours, theirs):
    return round(ours / theirs, 2) if ours and theirs else None


def _tesseract(runs, built_in):
    """What its drafts give the engine, and what is left of that when this host must make them."""
    drafted, plain = (runs.get(("tesseract", name)) for name in CASES["tesseract"].measures)
    if not (drafted and plain):
        return None
    engine, without = drafted["pages_per_second"], plain["pages_per_second"]
    host, cores = drafted["tesseract"]["scans_a_second"], drafted["tesseract"]["cores"]
    return {
        "speedup_with_enough_cores": _ratio(engine, built_in),
        "over_no_tesseract_with_enough_cores": _ratio(engine, without),
        "over_no_tesseract_on_this_host": _ratio(min(engine, host), without),
        "cores_to_keep_up": math.ceil(cores * engine / host),
        "cores": cores,
    }


def _parity(good, *cases):
    ours, theirs = (good.get((case, "tokens")) for case in cases)
    if not (ours and theirs):
        return None
    free = agreement(ours["free"], theirs["free"])
    return {
        "pages": len(ours["free"]),
        "prompt_tokens": [ours["prompt_tokens"], theirs["prompt_tokens"]],
        "identical_pages": free["identical_pages"],
        "token_agreement": free["token_agreement"],
        "choice_agreement": _alike(ours["choices"], theirs["choices"]),
        "with_wrong_picture": _alike(ours["choices_with_wrong_picture"], theirs["choices"]),
    }


def _alike(ours, theirs):
    pages = zip(ours, theirs, strict=True)
    alike = [one == other for page in pages for one, other in zip(*page, strict=True)]
    return round(sum(alike) / len(alike), 4)


def _conditions(engine):
    given = f", {json.dumps(engine['given_settings'])}" if engine["given_settings"] else ""
    return "{device}, {dtype}, {versions}".format(**engine) + given


def _each(saved, name):
    return {case: values[name] for case, values in saved.items() if name in values}


def _failures(saved):
    return _each(saved, FAILURE) | {
        f"{case} {name}": value[FAILURE]
        for case, values in saved.items()
        for name, value in values.items()
        if has_failed(value)
    }
