"""Read pages with LLM.generate: python examples/offline.py PAGE... [--model NAME]"""

import argparse

from PIL import Image
from vllm import LLM, SamplingParams


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+")
    parser.add_argument("--model", default="deepseek-ai/DeepSeek-OCR")
    parser.add_argument("--max-tokens", type=int, default=6000)
    args = parser.parse_args()

    requests = [
        {
            "prompt": "<image>\n<|grounding|>Convert the document to markdown.",
            "multi_modal_data": {"image": Image.open(page)},
        }
        for page in args.pages
    ]
    sampling = SamplingParams(temperature=0, max_tokens=args.max_tokens, skip_special_tokens=False)
    for output in LLM(args.model).generate(requests, sampling):
        print(output.outputs[0].text)


# vLLM may start its engine by importing this file again.
if __name__ == "__main__":
    main()
