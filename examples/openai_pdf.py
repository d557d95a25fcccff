"""Stream a PDF's Markdown from `vllm-ocr serve`: python examples/openai_pdf.py FILE [--url URL]"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from openai import OpenAI


def read_pages(client: OpenAI, document: Path) -> Iterator[str]:
    """Upload a document, and give each page's checked Markdown as soon as it is read."""
    file = client.files.create(file=document, purpose="user_data")
    try:
        with client.responses.stream(
            model=client.models.list().data[0].id,
            input=[{"role": "user", "content": [{"type": "input_file", "file_id": file.id}]}],
        ) as stream:
            for event in stream:
                if event.type == "response.output_text.delta":
                    yield event.delta
            stream.get_final_response()  # This raises if the stream ended early.
    finally:
        client.files.delete(file.id)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("document", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    parser.add_argument("--api-key", default="none")
    args = parser.parse_args()
    for page in read_pages(OpenAI(base_url=args.url, api_key=args.api_key), args.document):
        print(page, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
