"""Where the models' Markdown is not CommonMark."""

import pytest

from testkit.outputs import table
from vllm_deepseek_ocr.reading.families.markdown import read_markdown


@pytest.mark.parametrize(
    "text",
    [
        "[1]: Smith",
        "Sum\n---",
        "> 5 mg\n- a\n    b",
        "~~~\na\n~~~",
        "- a\n  ~~~\n  b",
        "``` and so on\na",
        "a\n  # of days\n#\n#\tb",
        "a\rb\0c",
        "| a |\n|---|\nno row",
    ],
)
def test_text_stays_as_it_is(text):
    assert [(block.type, block.text) for block in read_markdown(text)] == [("text", text)]


@pytest.mark.parametrize(
    ("text", "blocks"),
    [
        ("a\n## Key #\n  - b", [("text", "a"), ("heading", "Key #"), ("text", "  - b")]),
        ("a\rb\n\n # c", [("text", "a\rb"), ("heading", "c")]),
        ("```\na\n  ```\n````\n```\nb", [("code", "a\n  ```\n````"), ("text", "b")]),
        (
            "1. Run\n   ```sh\n   # a\n\n     b\n   ```\n2. Stop",
            [("text", "1. Run"), ("code", "# a\n\n  b"), ("text", "2. Stop")],
        ),
        ("- Run\n  ```\n  a\n- Stop", [("text", "- Run"), ("code", "a"), ("text", "- Stop")]),
        *(
            (f"- Run\n{fence}\n- Stop", [("text", "- Run"), ("code", "# a"), ("text", "- Stop")])
            for fence in ("  ~~~py\n  # a\n  ~~~", "\t```\n\t# a\n\t```")
        ),
        ("2. ```py\n   # a\n   ```\n3. b", [("text", "2."), ("code", "# a"), ("text", "3. b")]),
        (
            "- Run\n  ```py go.py\n  # a\n  ```",
            [("text", "- Run"), ("text", "go.py"), ("code", "# a")],
        ),
        ("```\n<table><tr>\n```\nb", [("code", "<table><tr>"), ("text", "b")]),
        (
            "a\nb <table><tr><td>\n\n```\n</table> c\nd",
            [("text", "a\nb"), ("table", table([["```"]])), ("text", "c\nd")],
        ),
        (
            "| a |\n|-|-|\n| b | c | d |",
            [("table", table([["b", "c", "d"]]).replace("<tr>", "<tr><th>a</th></tr><tr>"))],
        ),
    ],
)
def test_blocks(text, blocks):
    assert [(block.type, block.text) for block in read_markdown(text)] == blocks
