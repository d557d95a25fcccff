"""`tables/table-N.csv` and `tables.xlsx`: the document's tables, for spreadsheets and pandas."""

from vllm_deepseek_ocr.documents.assembly.whole import WholeDocument
from vllm_deepseek_ocr.documents.formats.writing import Format, from_document


def _render_csv(document: WholeDocument) -> bytes:
    from vllm_deepseek_ocr.documents.formats.sheets.csv_files import csv_archive

    return csv_archive(document)


def _render_xlsx(document: WholeDocument) -> bytes:
    from vllm_deepseek_ocr.documents.formats.sheets.workbook import workbook

    return workbook(document)


CSV = Format(
    "csv", "tables/index.json", "Tables as CSV", from_document(_render_csv), parts=r"table-\d+\.csv"
)
XLSX = Format("xlsx", "tables.xlsx", "Tables for Excel", from_document(_render_xlsx))
