"""Score any model through `convert`: its character error rate, and checks that pass or fail."""

import json
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.checks import KINDS, character_error_rate, passes
from benchmarks.report import argument_parser, report
from testkit.data import REAL_DATA
from vllm_deepseek_ocr import convert


def read_arguments():
    parser = argument_parser(__doc__)
    add = parser.add_argument
    add("--checks", type=Path, metavar="FILE", help="JSON lines, with their PDFs beside them")
    add("--text", type=Path, nargs=2, metavar=("DOCUMENT", "TEXT_FILE"), help="and its true text")
    for name in ("model", "server", "api-key", "reader", "mode"):
        add(f"--{name}", help="as for vllm-ocr convert")
    add("--weights", default="the named model's", help="a label for the figures")
    add("-o", "--output", type=Path, help="keep the results here")
    add("vllm_flags", nargs="*", help="after --")
    args = parser.parse_args()
    if not (args.checks or args.text):
        if not REAL_DATA.exists():
            parser.error("give --checks or --text")
        args.checks = REAL_DATA / "accuracy/checks.jsonl"
        args.text = [REAL_DATA / "files/public/linn.png", REAL_DATA / "files/public/linn.txt"]
    return args


def main():
    args = read_arguments()
    lines = args.checks.read_text("utf-8-sig").split("\n") if args.checks else []
    checks = [json.loads(line) for line in lines if line.strip()]
    scored = [check for check in checks if check["type"] in KINDS]
    truth = args.text[1].read_text("utf-8-sig") if args.text else None
    files = {args.checks.parent / check["pdf"] for check in scored} | set((args.text or [])[:1])
    names = ("model", "server", "api_key", "reader", "mode", "vllm_flags")
    with tempfile.TemporaryDirectory() as scratch:
        settings = {name: getattr(args, name) for name in names}
        documents = {
            d.source: d
            for d in convert(sorted(files), args.output or scratch, check=False, **settings)
        }

    def is_passed(check):
        pages = documents[Path(check["pdf"]).name].pages
        return any(passes(check, page) for page in pages if page.number == check["page"])

    figures = {"model": next(iter(documents.values())).model}
    figures["pages"] = dict(Counter(page.status for d in documents.values() for page in d.pages))
    if truth:
        markdown = documents[args.text[0].name].markdown
        figures["character_error_rate"] = round(character_error_rate(markdown, truth), 4)
    failed = [check for check in scored if not is_passed(check)]
    for kind in KINDS if checks else ():
        total, wrong = (sum(c["type"] == kind for c in group) for group in (scored, failed))
        figures[kind] = {"passed": total - wrong, "of": total}
    if checks:
        figures["failed"] = [check.get("id") for check in failed]
        figures["checks_of_other_kinds"] = len(checks) - len(scored)
    report(figures, weights=args.weights, as_json=args.json)


if __name__ == "__main__":
    main()
