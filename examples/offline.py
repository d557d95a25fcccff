"""Read pages with LLM.generate: python examples/offline.py PAGE... [--model NAME]"""

import argparse

from vllm import LLM

from vllm_deepseek_ocr import prepare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="+")
    parser.add_argument("--model", default="deepseek-ai/DeepSeek-OCR")
    parser.add_argument("--max-tokens", type=int)
    parser.add_argument("--task", default="markdown")
    args = parser.parse_args()

    prompts, sampling = prepare(args.pages, args.task, max_tokens=args.max_tokens)
    for output in LLM(args.model).generate(prompts, sampling):
        print(output.outputs[0].text)


# vLLM may start its engine by importing this file again.
if __name__ == "__main__":
    main()
