"""Read a page from its embeddings, through a server that has no encoder:

vllm-ocr encode examples/page.png -o embeddings
vllm serve deepseek-ai/DeepSeek-OCR --enable-mm-embeds --limit-mm-per-prompt '{"image": 0}'
python examples/from_embeddings.py embeddings/page.safetensors
"""

import argparse
import base64
import io

import numpy as np
from openai import OpenAI
from safetensors.numpy import load_file


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("file")
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--api-key", default="none")
    parser.add_argument("--max-tokens", type=int)
    args = parser.parse_args()
    np.save(npy := io.BytesIO(), load_file(args.file)["image_embeds"])
    page = {"type": "image_embeds", "image_embeds": base64.b64encode(npy.getvalue()).decode()}
    client = OpenAI(base_url=args.url, api_key=args.api_key)
    answer = client.chat.completions.create(
        model=client.models.list().data[0].id,
        messages=[{"role": "user", "content": [page]}],  # Without text, the task is markdown.
        max_tokens=args.max_tokens,
    )
    print(answer.choices[0].message.content)


if __name__ == "__main__":
    main()
