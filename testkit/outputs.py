"""Model outputs written for tests, in DeepSeek-OCR's form."""


def block(label, text="", box=(60, 80, 940, 400)):
    return f"<|ref|>{label}<|/ref|><|det|>[{list(box)}]<|/det|>\n{text}\n\n"


def grounded(blocks, size=(1191, 1684)):
    """What the model writes for these blocks."""
    scaled = (
        [round(999 * edge / size[i % 2]) for i, edge in enumerate(b.boxes[0])] for b in blocks
    )
    labels = {"heading": "sub_title", "figure": "image", "table": "table"}
    return "".join(
        block(labels.get(one.type, "text"), one.text, box)
        for one, box in zip(blocks, scaled, strict=True)
    )


def table(rows):
    cells = ("".join(f"<td>{cell}</td>" for cell in row) for row in rows)
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"


REPORT = (
    block("title", "# Rainfall in the Upper Valley", (60, 50, 700, 80))
    + block("text", r"A well- kept gauge reads \( h = V / A \) each day.", (60, 90, 940, 130))
    + block("table", box=(60, 180, 940, 300)).rstrip("\n")
    + "\n"
    + block("table_caption", "Table 1. Totals in mm.", (60, 150, 500, 170))
    + table([["Month", "Ridge"], ["March", 84], ["April", 112]])
    + "\n\n"
    + block("image", box=(100, 400, 600, 700))
    + block("image_caption", "<center>Figure 1. The ridge.</center>", (100, 710, 600, 730))
    + block("equation", r"\[ R = \sum_{d} h_d \]", (300, 760, 700, 800))
).strip()

REPORT_MARKDOWN = r"""# Rainfall in the Upper Valley

A well-kept gauge reads $h = V / A$ each day.

Table 1. Totals in mm.

| Month | Ridge |
| --- | --- |
| March | 84 |
| April | 112 |

![](figures/page-1-1.png)

Figure 1. The ridge.

$$
R = \sum_{d} h_d
$$"""
