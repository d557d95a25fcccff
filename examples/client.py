"""Read a page through `vllm serve`: python examples/client.py PAGE [--url URL]"""

import argparse
import base64
import mimetypes
from pathlib import Path

from openai import OpenAI

MARKDOWN = "<|grounding|>Convert the document to markdown."


def read_page(client: OpenAI, page: Path, task: str, **settings) -> str:
    media_type = mimetypes.guess_type(page)[0] or "image/png"
    url = f"data:{media_type};base64,{base64.b64encode(page.read_bytes()).decode()}"
    answer = client.chat.completions.create(
        model=client.models.list().data[0].id,
        messages=[
            {
                "role": "user",
                "content": [
                    {"type": "image_url", "image_url": {"url": url}},
                    {"type": "text", "text": task},
                ],
            }
        ],
        **settings,
    )
    return answer.choices[0].message.content or ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--api-key", default="none")
    parser.add_argument("--max-tokens", type=int)
    args = parser.parse_args()
    client = OpenAI(base_url=args.url, api_key=args.api_key)
    print(read_page(client, args.page, MARKDOWN, max_tokens=args.max_tokens))


if __name__ == "__main__":
    main()
